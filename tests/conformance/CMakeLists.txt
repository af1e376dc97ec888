fp8d_test(conformance SOURCES tiers.c USES fp8_conformance fp8_client)
fp8d_test(conformance_harness SOURCES harness.c reference.c wrong_backends.c commands.c
  judging.c  USES fp8_conformance fp8_client)
add_dependencies(test_conformance_harness fp8)
