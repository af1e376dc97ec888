# aarch64.sh runs this program. It is built here too, so that it is always compiled and linted.
add_executable(check_kernels kernels/check_kernels.c)
target_link_libraries(check_kernels PRIVATE fp8_cpu fp8_conformance)
set_target_properties(check_kernels PROPERTIES RUNTIME_OUTPUT_DIRECTORY ${PROJECT_BINARY_DIR}/tests)
