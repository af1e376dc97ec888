file(GLOB sources CONFIGURE_DEPENDS *.c)
add_executable(fp8 ${sources})
fp8d_export_headers(fp8 PRIVATE)
target_link_libraries(fp8 PRIVATE fp8_models fp8_pipeline fp8_files fp8_conformance fp8_bench
  fp8_judge  fp8_client)
add_dependencies(fp8 fp8d_grpc) # loaded on first use

# The program prints its own manual page and completions, so a cross build needs an emulator.
if(CMAKE_CROSSCOMPILING AND NOT CMAKE_CROSSCOMPILING_EMULATOR)
  return()
endif()

function(fp8_generate file)
  set(output ${PROJECT_BINARY_DIR}/share/${file})
  get_filename_component(folder ${file} DIRECTORY)
  file(MAKE_DIRECTORY ${PROJECT_BINARY_DIR}/share/${folder})
  add_custom_command(OUTPUT ${output} COMMAND fp8 ${ARGN} > ${output} DEPENDS fp8 VERBATIM)
  target_sources(fp8_shell_files PRIVATE ${output})
  install(FILES ${output} DESTINATION ${CMAKE_INSTALL_DATAROOTDIR}/${folder})
endfunction()

add_custom_target(fp8_shell_files ALL)
fp8_generate(man/man1/fp8.1 manual)
fp8_generate(bash-completion/completions/fp8 completion bash)
fp8_generate(zsh/vendor-completions/_fp8 completion zsh)
fp8_generate(fish/vendor_completions.d/fp8.fish completion fish)
