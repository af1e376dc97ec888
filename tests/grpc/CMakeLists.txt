# The daemon with gRPC's long timeouts cut short.
add_executable(fp8d_hasty hasty_daemon.c ${PROJECT_SOURCE_DIR}/server/main.c)
target_link_libraries(fp8d_hasty PRIVATE fp8_server_grpc fp8_server)
target_link_options(fp8d_hasty PRIVATE LINKER:--wrap=grpc_server_create)
set_target_properties(fp8d_hasty PROPERTIES RUNTIME_OUTPUT_DIRECTORY ${PROJECT_BINARY_DIR}/tests)

fp8d_test(grpc
  SOURCES common.c test_access.c test_calls.c test_connections.c test_faults.c test_messages.c
          test_operation.c
  USES fp8_client_grpc fp8_conformance)
add_dependencies(test_grpc fp8d fp8d_grpc fp8d_hasty)
