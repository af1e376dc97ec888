pkg_check_modules(protobuf_c REQUIRED IMPORTED_TARGET GLOBAL libprotobuf-c)
find_program(PROTOC protoc REQUIRED)

# fp8d_generate_proto(TARGET FILE): compiles the current folder's FILE into TARGET, with its header
# as "NAME.pb-c.h". Generated code is a system header, so that lint leaves it alone.
function(fp8d_generate_proto target file)
  get_filename_component(name ${file} NAME_WE)
  set(folder ${CMAKE_CURRENT_BINARY_DIR}/generated)
  file(MAKE_DIRECTORY ${folder})
  add_custom_command(OUTPUT ${folder}/${name}.pb-c.c ${folder}/${name}.pb-c.h
    COMMAND ${PROTOC} -I${CMAKE_CURRENT_SOURCE_DIR} --c_out=${folder} ${file}
    DEPENDS ${file})
  target_sources(${target} PRIVATE ${folder}/${name}.pb-c.c ${folder}/${name}.pb-c.h)
  target_include_directories(${target} SYSTEM PUBLIC ${folder})
endfunction()

fp8d_folder(fp8_proto USES fp8_core PkgConfig::protobuf_c)
fp8d_generate_proto(fp8_proto fp8d.proto)
