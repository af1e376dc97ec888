# Makes the current folder's headers reachable as "folder/name.h", but only for targets that link
# `target`: an include against the direction of the layers fails to build.
function(fp8d_export_headers target scope)
  file(RELATIVE_PATH folder ${PROJECT_SOURCE_DIR} ${CMAKE_CURRENT_SOURCE_DIR})
  set(root ${PROJECT_BINARY_DIR}/headers/${target})
  get_filename_component(parent ${root}/${folder} DIRECTORY)
  file(MAKE_DIRECTORY ${parent})
  file(CREATE_LINK ${CMAKE_CURRENT_SOURCE_DIR} ${root}/${folder} SYMBOLIC)
  target_include_directories(${target} ${scope} ${root})
endfunction()

# fp8d_folder(TARGET [SOURCES files...] [USES targets...]): the current folder as a static library,
# of all its .c files unless SOURCES names others.
function(fp8d_folder target)
  cmake_parse_arguments(PARSE_ARGV 1 arg "" "" "SOURCES;USES")
  if(NOT arg_SOURCES)
    file(GLOB arg_SOURCES CONFIGURE_DEPENDS *.c)
  endif()
  add_library(${target} STATIC ${arg_SOURCES})
  target_link_libraries(${target} PUBLIC ${arg_USES})
  fp8d_export_headers(${target} PUBLIC)
endfunction()

# Links the CUDA back end: the simulator's where the final program has the property SIMULATED_GPU.
set(FP8D_GPU "$<IF:$<BOOL:$<TARGET_PROPERTY:SIMULATED_GPU>>,fp8_cuda_simulated,fp8_cuda>")
