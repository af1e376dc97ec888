# fp8_cuda_simulated: the shipped host code and kernels on a stand-in runtime. It needs only CUDA's
# headers; without them, the target is missing and the tests that need it say so.
if(NOT FP8D_CUDA_INCLUDE)
  message(STATUS "CUDA simulator: left out (CUDA's headers were not found)")
  return()
endif()

add_subdirectory(device)

file(GLOB sources CONFIGURE_DEPENDS ${PROJECT_SOURCE_DIR}/cuda/*.c runtime/*.c)
list(FILTER sources EXCLUDE REGEX "/absent\\.c$")
add_library(fp8_cuda_simulated STATIC ${sources})
target_include_directories(fp8_cuda_simulated PUBLIC ${PROJECT_SOURCE_DIR})
target_include_directories(fp8_cuda_simulated SYSTEM PUBLIC ${FP8D_CUDA_INCLUDE})
target_link_libraries(fp8_cuda_simulated PUBLIC fp8_core fp8_sim_device Threads::Threads)
