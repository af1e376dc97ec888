# gRPC's own CMake package needs its C++ plugins, and its pkg-config file lists what only it uses.
# Asked for flags, as by pkg_check_modules, pkgconf 1.8 spends minutes on what a new Abseil requires.
pkg_get_variable(grpc_PC_DIR grpc pcfiledir)
if(NOT grpc_PC_DIR)
  message(FATAL_ERROR "pkg-config does not find grpc: install it, or add to PKG_CONFIG_PATH")
endif()
file(STRINGS ${grpc_PC_DIR}/grpc.pc grpc_VERSION REGEX "^Version:")
string(REGEX MATCH "[0-9.]+" grpc_VERSION "${grpc_VERSION}")
pkg_get_variable(grpc_INCLUDE_DIRS grpc includedir)
pkg_get_variable(grpc_LIBRARY_DIRS grpc libdir)

file(GLOB sources CONFIGURE_DEPENDS *.c)
set(libraries grpc gpr)
if(grpc_VERSION VERSION_GREATER_EQUAL 42) # the version of gRPC 1.65's core
  list(FILTER sources EXCLUDE REGEX "/runtime_old\\.c$")
  list(APPEND sources runtime_new.cpp)
  list(APPEND libraries absl_log_globals)
  string(REGEX MATCH "^[0-9]+" major ${grpc_VERSION})
  set_source_files_properties(runtime_new.cpp PROPERTIES COMPILE_DEFINITIONS RPC_CORE_VERSION=${major})
endif()

fp8d_folder(fp8_proto_grpc SOURCES ${sources}
  USES fp8_proto ${libraries} PkgConfig::jansson Threads::Threads)
target_include_directories(fp8_proto_grpc SYSTEM PUBLIC ${grpc_INCLUDE_DIRS})
target_link_directories(fp8_proto_grpc PUBLIC ${grpc_LIBRARY_DIRS})
