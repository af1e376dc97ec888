fp8d_test(soak SOURCES requests.c test_soak.c USES fp8_client LABELS threads)
add_dependencies(test_soak fp8d fp8d_grpc)
set_tests_properties(soak PROPERTIES
  ENVIRONMENT_MODIFICATION "TSAN_OPTIONS=string_append::suppressions=${CMAKE_CURRENT_SOURCE_DIR}/grpc.supp")
if(FP8D_SANITIZE)
  target_compile_definitions(test_soak PRIVATE SANITIZED)
endif()
