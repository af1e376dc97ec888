file(GLOB sources CONFIGURE_DEPENDS *.c)
add_executable(fp8 ${sources})
fp8d_export_headers(fp8 PRIVATE)
target_link_libraries(fp8 PRIVATE fp8_client fp8_files $<TARGET_NAME_IF_EXISTS:fp8_pipeline>
  $<TARGET_NAME_IF_EXISTS:fp8_checkpoint> $<TARGET_NAME_IF_EXISTS:fp8_conformance>
  $<TARGET_NAME_IF_EXISTS:fp8_bench>)
