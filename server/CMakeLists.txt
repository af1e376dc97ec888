pkg_check_modules(libuv REQUIRED IMPORTED_TARGET GLOBAL libuv)
pkg_check_modules(microhttpd REQUIRED IMPORTED_TARGET GLOBAL libmicrohttpd)

file(GLOB sources CONFIGURE_DEPENDS *.c)
list(FILTER sources EXCLUDE REGEX "/main\\.c$")
fp8d_folder(fp8_server SOURCES ${sources}
  USES fp8_engine fp8_proto fp8_store PkgConfig::libuv PkgConfig::microhttpd Threads::Threads)

add_subdirectory(grpc)

add_executable(fp8d main.c)
target_link_libraries(fp8d PRIVATE fp8_server_grpc fp8_server)

if(NOT CMAKE_CROSSCOMPILING)
  set(share ${PROJECT_BINARY_DIR}/share)
  file(MAKE_DIRECTORY ${share}/man/man1)
  add_custom_command(TARGET fp8d POST_BUILD
    COMMAND ${CMAKE_CURRENT_SOURCE_DIR}/manual.sh $<TARGET_FILE:fp8d> > ${share}/man/man1/fp8d.1)
  file(WRITE ${share}/bash-completion/completions/fp8d "complete -F _longopt fp8d\n")
  install(FILES ${share}/man/man1/fp8d.1 DESTINATION ${CMAKE_INSTALL_MANDIR}/man1)
  install(FILES ${share}/bash-completion/completions/fp8d
          DESTINATION ${CMAKE_INSTALL_DATAROOTDIR}/bash-completion/completions)
endif()
