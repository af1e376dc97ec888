file(GLOB sources CONFIGURE_DEPENDS bench_*.c)
foreach(source ${sources})
  get_filename_component(name ${source} NAME_WE)
  add_executable(${name} ${source})
  target_link_libraries(${name} PRIVATE fp8_client $<TARGET_NAME_IF_EXISTS:fp8_bench>
    $<TARGET_NAME_IF_EXISTS:fp8_files>)
  set_target_properties(${name} PROPERTIES RUNTIME_OUTPUT_DIRECTORY ${PROJECT_BINARY_DIR}/bench)
endforeach()
