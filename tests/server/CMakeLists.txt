# The daemon with a pretend GPU that SIGUSR1 takes away.
add_executable(fp8d_faulty faulty_daemon.c ${PROJECT_SOURCE_DIR}/server/main.c)
target_link_libraries(fp8d_faulty PRIVATE fp8_server_grpc fp8_server)
target_link_options(fp8d_faulty PRIVATE LINKER:--wrap=engine_open,--wrap=engine_gpu)
set_target_properties(fp8d_faulty PROPERTIES RUNTIME_OUTPUT_DIRECTORY ${PROJECT_BINARY_DIR}/tests)

fp8d_test(local_conformance SOURCES conformance.c USES fp8_client fp8_conformance)
fp8d_test(daemon SOURCES bad_input.c host.c limits.c operations.c tenants.c raw.c work.c
  USES fp8_client fp8_server)
fp8d_test(local SOURCES buffers.c faults.c sharing.c raw.c work.c USES fp8_client LABELS threads)
foreach(name local_conformance daemon local)
  add_dependencies(test_${name} fp8d fp8d_faulty)
endforeach()
