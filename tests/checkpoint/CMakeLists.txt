file(GLOB sources CONFIGURE_DEPENDS *.c)
fp8d_test(checkpoint SOURCES ${sources} USES fp8_checkpoint)
target_include_directories(test_checkpoint PRIVATE .)
add_dependencies(test_checkpoint fp8 fp8d fp8d_grpc)
