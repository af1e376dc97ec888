# gRPC's own CMake package needs its C++ plugins, and its pkg-config file lists what only it uses.
pkg_check_modules(grpc REQUIRED grpc)

fp8d_folder(fp8_proto_grpc USES fp8_proto grpc gpr PkgConfig::jansson Threads::Threads)
target_include_directories(fp8_proto_grpc SYSTEM PUBLIC ${grpc_INCLUDE_DIRS})
target_link_directories(fp8_proto_grpc PUBLIC ${grpc_LIBRARY_DIRS})
