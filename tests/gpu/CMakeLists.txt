# The cases in this folder run on a real GPU and on the simulator. So do those in runtime/, which
# call CUDA themselves; those in simulated/ need the simulator's controls.
file(GLOB shared CONFIGURE_DEPENDS *.c)
file(GLOB with_runtime CONFIGURE_DEPENDS runtime/*.c)
set(uses fp8_client fp8_conformance)

fp8d_test(gpu SOURCES ${shared} USES ${uses})
target_include_directories(test_gpu PRIVATE ${PROJECT_SOURCE_DIR})

function(add_speed_program name)
  add_executable(${name} check/gpu_speed.c check/speed_cases.c check/speed_report.c)
  target_include_directories(${name} PRIVATE ${PROJECT_SOURCE_DIR})
  target_link_libraries(${name} PRIVATE fp8_client ${FP8D_GPU})
  set_target_properties(${name} PROPERTIES RUNTIME_OUTPUT_DIRECTORY ${PROJECT_BINARY_DIR}/tests)
endfunction()

get_target_property(has_kernels fp8_cuda PTXAS_REPORTS)
if(has_kernels)
  add_speed_program(gpu_speed)
  target_sources(test_gpu PRIVATE ${with_runtime})
endif()

if(NOT FP8D_CUDA_INCLUDE)
  add_test(NAME gpu_simulated
           COMMAND sh -c "echo \"skipped: the simulator needs CUDA's headers\"; exit 77")
  set_tests_properties(gpu_simulated PROPERTIES SKIP_RETURN_CODE 77)
  return()
endif()

file(GLOB simulated CONFIGURE_DEPENDS simulated/*.c)
fp8d_test(gpu_simulated SOURCES ${shared} ${with_runtime} ${simulated}
          USES ${uses} fp8_cuda_simulated SIMULATED_GPU)
target_compile_definitions(test_gpu_simulated PRIVATE
  SIMULATED_GPU SIMULATED_DAEMON="$<TARGET_FILE:fp8d_simulated>")

add_executable(fp8d_simulated ${PROJECT_SOURCE_DIR}/server/main.c)
target_link_libraries(fp8d_simulated PRIVATE fp8_server_grpc fp8_server)
set_target_properties(fp8d_simulated PROPERTIES
  SIMULATED_GPU ON RUNTIME_OUTPUT_DIRECTORY ${PROJECT_BINARY_DIR}/tests)
add_dependencies(test_gpu_simulated fp8d_simulated fp8d_grpc)
add_dependencies(test_gpu fp8d)

add_speed_program(gpu_speed_simulated)
add_dependencies(test_gpu_simulated gpu_speed_simulated fp8)
set_target_properties(gpu_speed_simulated PROPERTIES SIMULATED_GPU ON)

add_test(NAME gpu_simulated_software_fp8 COMMAND test_gpu_simulated)
set_tests_properties(gpu_simulated_software_fp8 PROPERTIES TIMEOUT 3600
  ENVIRONMENT "FP8D_SIM_SOFTWARE_FP8=1;CK_RUN_CASE=conformance_device")
fp8d_simulator_tests(gpu_simulated gpu_simulated_software_fp8)
