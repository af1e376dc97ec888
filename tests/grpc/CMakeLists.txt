fp8d_test(grpc SOURCES common.c test_access.c test_calls.c test_faults.c test_messages.c
  USES fp8_client_grpc fp8_conformance)
add_dependencies(test_grpc fp8d fp8d_grpc)
