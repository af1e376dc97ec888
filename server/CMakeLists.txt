pkg_check_modules(libuv REQUIRED IMPORTED_TARGET GLOBAL libuv)
pkg_check_modules(microhttpd REQUIRED IMPORTED_TARGET GLOBAL libmicrohttpd)

file(GLOB sources CONFIGURE_DEPENDS *.c)
list(FILTER sources EXCLUDE REGEX "/main\\.c$")
fp8d_folder(fp8_server SOURCES ${sources}
  USES fp8_engine fp8_proto fp8_store PkgConfig::libuv PkgConfig::microhttpd Threads::Threads)

add_subdirectory(grpc)

add_executable(fp8d main.c)
target_link_libraries(fp8d PRIVATE fp8_server_grpc fp8_server)
