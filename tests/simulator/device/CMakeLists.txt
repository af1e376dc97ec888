# fp8_sim_device: cuda/launch.h and device.h. Whoever links it provides sim_runtime_launch.
file(GLOB kernels CONFIGURE_DEPENDS ${PROJECT_SOURCE_DIR}/cuda/kernels/*.cu)
set_source_files_properties(${kernels} PROPERTIES LANGUAGE CXX)
add_library(fp8_sim_device STATIC ${kernels} ${PROJECT_SOURCE_DIR}/cuda/kernels/pack.c
            conversions.cpp device.cpp fibers.cpp)
target_include_directories(fp8_sim_device PUBLIC ${PROJECT_SOURCE_DIR})
target_include_directories(fp8_sim_device SYSTEM PRIVATE ${FP8D_CUDA_INCLUDE})
target_link_libraries(fp8_sim_device PUBLIC fp8_core)
# Kernels read memory as vectors of any type, and fibers have no shadow stacks.
target_compile_options(fp8_sim_device PRIVATE -fno-strict-aliasing -fno-exceptions
                       -fcf-protection=none)

add_subdirectory(checks)
