# For test_simulated_gpu.py: libfp8d on the simulator, with a stand-in for PyTorch's allocator.
if(NOT FP8D_CUDA_INCLUDE OR FP8D_SANITIZE)
  return()
endif()

add_library(fp8d_stand_in MODULE stand_in.c $<TARGET_OBJECTS:fp8_client>)
target_link_libraries(fp8d_stand_in PRIVATE fp8_client fp8_cuda_simulated)
set_target_properties(fp8d_stand_in PROPERTIES
  SIMULATED_GPU ON LIBRARY_OUTPUT_DIRECTORY ${PROJECT_BINARY_DIR}/tests)
