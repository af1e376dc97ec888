# Whatever links this can have one of its allocations failed: see failing.h.
fp8d_folder(fp8_failing_allocations SOURCES failing.c USES PkgConfig::jansson)
file(STRINGS failing.c wrapped REGEX "^WRAP[A-Z_]*\\(")
list(TRANSFORM wrapped REPLACE "^WRAP[A-Z_]*\\(([a-z_]+),.*" "LINKER:--wrap=\\1")
set_property(DIRECTORY APPEND PROPERTY CMAKE_CONFIGURE_DEPENDS failing.c)
target_link_options(fp8_failing_allocations INTERFACE ${wrapped} LINKER:--wrap=asprintf
  LINKER:--wrap=main LINKER:--undefined=__wrap_malloc)

foreach(program fp8 fp8d)
  get_target_property(libraries ${program} LINK_LIBRARIES)
  add_executable(${program}_failing $<TARGET_OBJECTS:${program}>)
  target_link_libraries(${program}_failing PRIVATE fp8_failing_allocations ${libraries})
  set_target_properties(${program}_failing PROPERTIES
    LINKER_LANGUAGE C RUNTIME_OUTPUT_DIRECTORY ${PROJECT_BINARY_DIR}/tests)
endforeach()

# The gRPC transport is linked in, since --wrap does not reach a module that is loaded.
fp8d_test(allocations
  SOURCES embedded.c transports.c convert.c $<TARGET_OBJECTS:fp8d_grpc>
  USES fp8_failing_allocations fp8_client_grpc)
target_link_options(test_allocations PRIVATE LINKER:--wrap=client_grpc_open)
add_dependencies(test_allocations fp8_failing fp8d_failing)
