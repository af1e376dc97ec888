# cmake -DPROTOC=... -DOUT=header -DPROTOS=files -P embed.cmake: writes each file's descriptor set
# as the C array NAME_set.
set(text "")
foreach(proto ${PROTOS})
  get_filename_component(folder ${proto} DIRECTORY)
  get_filename_component(name ${proto} NAME_WE)
  execute_process(COMMAND ${PROTOC} -I${folder} --descriptor_set_out=${OUT}.set ${name}.proto
    COMMAND_ERROR_IS_FATAL ANY)
  file(READ ${OUT}.set bytes HEX)
  string(REGEX REPLACE "(..)" "0x\\1," bytes ${bytes})
  string(APPEND text "static const uint8_t ${name}_set[] = {${bytes}};\n")
endforeach()
file(WRITE ${OUT} "${text}")
