fp8d_test(state SOURCES resident.c views.c recipes.c first_cast.c model.c names.c save.c fp4.c
  USES fp8_client)
fp8d_test(state_daemon SOURCES daemon.c cli.c moments.c recovery.c served.c
  USES fp8_client LABELS threads)

add_executable(delayed_scaling ${PROJECT_SOURCE_DIR}/examples/delayed_scaling.c)
target_link_libraries(delayed_scaling PRIVATE fp8d_shared)
set_target_properties(delayed_scaling PROPERTIES RUNTIME_OUTPUT_DIRECTORY ${PROJECT_BINARY_DIR}/examples)
add_dependencies(test_state_daemon fp8d fp8 fp8d_grpc delayed_scaling)

if(FP8D_CUDA_INCLUDE)
  fp8d_test(state_simulated SOURCES first_cast.c model.c USES fp8_client SIMULATED_GPU)
  target_compile_definitions(test_state_simulated PRIVATE MODEL_DEVICE="cuda:0")
endif()
