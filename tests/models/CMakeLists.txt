file(GLOB sources CONFIGURE_DEPENDS *.c)
fp8d_test(models SOURCES ${sources} USES fp8_models fp8_client)
target_include_directories(test_models PRIVATE .)
add_dependencies(test_models fp8 fp8d fp8d_grpc)
