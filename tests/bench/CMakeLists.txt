file(GLOB sources CONFIGURE_DEPENDS bench_*.c)
foreach(source ${sources})
  get_filename_component(name ${source} NAME_WE)
  add_executable(${name} ${source})
  target_link_libraries(${name} PRIVATE fp8_client fp8_bench
    fp8_files)
  set_target_properties(${name} PROPERTIES RUNTIME_OUTPUT_DIRECTORY ${PROJECT_BINARY_DIR}/bench)
endforeach()

target_sources(bench_transports PRIVATE transports/floors.c transports/harness.c
  transports/neighbours.c transports/processes.c)
target_link_libraries(bench_transports PRIVATE fp8_proto_grpc)
add_dependencies(bench_transports fp8d fp8d_grpc)

add_library(small_calls MODULE small_calls.c) # loaded by bench_optimizer.py
target_link_libraries(small_calls PRIVATE fp8d_shared)
set_target_properties(small_calls PROPERTIES LIBRARY_OUTPUT_DIRECTORY ${PROJECT_BINARY_DIR}/bench)

add_library(step_floor MODULE step_floor.c) # loaded by bench_adamw.py
target_link_libraries(step_floor PRIVATE fp8_bench)
set_target_properties(step_floor PROPERTIES LIBRARY_OUTPUT_DIRECTORY ${PROJECT_BINARY_DIR}/bench)
