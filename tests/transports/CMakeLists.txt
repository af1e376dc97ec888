fp8d_test(transports SOURCES each.c plans.c requests.c USES fp8_client m LABELS threads)
add_dependencies(test_transports fp8d fp8d_grpc)
