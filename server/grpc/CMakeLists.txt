pkg_check_modules(libcrypto REQUIRED IMPORTED_TARGET GLOBAL libcrypto)
fp8d_folder(fp8_server_grpc USES fp8_server fp8_proto_grpc PkgConfig::libcrypto ${CMAKE_DL_LIBS})
fp8d_generate_proto(fp8_server_grpc health.proto)
fp8d_generate_proto(fp8_server_grpc reflection.proto)

set(generated ${CMAKE_CURRENT_BINARY_DIR}/generated)
set_property(DIRECTORY APPEND PROPERTY CMAKE_CONFIGURE_DEPENDS reflection.proto)
file(READ reflection.proto text)
string(REPLACE "grpc.reflection.v1;" "grpc.reflection.v1alpha;" text "${text}")
file(CONFIGURE OUTPUT ${generated}/reflection_v1alpha.proto CONTENT "${text}" @ONLY)

set(protos ${PROJECT_SOURCE_DIR}/proto/fp8d.proto ${CMAKE_CURRENT_SOURCE_DIR}/health.proto
           ${CMAKE_CURRENT_SOURCE_DIR}/reflection.proto ${generated}/reflection_v1alpha.proto)
add_custom_command(OUTPUT ${generated}/descriptor_sets.h
  COMMAND ${CMAKE_COMMAND} -DPROTOC=${PROTOC} -DOUT=${generated}/descriptor_sets.h
          "-DPROTOS=${protos}" -P ${CMAKE_CURRENT_SOURCE_DIR}/embed.cmake
  DEPENDS ${protos} embed.cmake VERBATIM)
target_sources(fp8_server_grpc PRIVATE ${generated}/descriptor_sets.h)
