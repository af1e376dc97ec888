# fp8_sim_device: cuda/launch.h and device.h. Whoever links it provides sim_runtime_launch.
add_library(fp8_sim_device INTERFACE)
target_include_directories(fp8_sim_device INTERFACE ${PROJECT_SOURCE_DIR})
