# Runs what the manual shows. Its Python blocks belong to tests/interop/test_docs.py.
file(GLOB pages CONFIGURE_DEPENDS ${PROJECT_SOURCE_DIR}/README.md ${PROJECT_SOURCE_DIR}/docs/*.md)
if(NOT FP8D_SANITIZE)
  add_test(NAME docs COMMAND ${CMAKE_CURRENT_SOURCE_DIR}/run_pages.sh ${PROJECT_BINARY_DIR} ${pages})
endif()

# The target `operations_page` writes docs/operations.md, and the test fails until that is done.
set(page ${PROJECT_SOURCE_DIR}/docs/operations.md)
add_executable(print_operations print_operations.c)
target_link_libraries(print_operations PRIVATE fp8_core)
add_custom_target(operations_page COMMAND print_operations > ${page})
add_test(NAME docs_operations COMMAND sh -c
  "'$<TARGET_FILE:print_operations>' | diff '${page}' - || ! echo 'build the target operations_page'")

# The public headers, with the examples in their comments, as strict C11 and as strict C++17.
file(GLOB headers CONFIGURE_DEPENDS ${PROJECT_SOURCE_DIR}/include/*.h)
add_custom_command(OUTPUT examples.inc DEPENDS ${headers} VERBATIM
  COMMAND sed -n "/^ \\*   static /,/^ \\*   }/s/^ \\*   //p" ${headers} > examples.inc)
add_custom_target(header_examples DEPENDS examples.inc)
file(CONFIGURE OUTPUT header.cpp CONTENT "#include \"${CMAKE_CURRENT_SOURCE_DIR}/header.c\"\n")
foreach(language c cpp)
  set(program header_${language})
  add_executable(${program} header.${language})
  add_dependencies(${program} header_examples)
  target_include_directories(${program} PRIVATE ${CMAKE_CURRENT_BINARY_DIR})
  target_compile_options(${program} PRIVATE
    -Wall -Wextra -Wmissing-field-initializers -Wconversion -pedantic -Werror)
  target_link_libraries(${program} PRIVATE fp8d_shared)
  add_test(NAME docs_${program} COMMAND ${program})
endforeach()
set_target_properties(print_operations header_c header_cpp PROPERTIES
  RUNTIME_OUTPUT_DIRECTORY ${PROJECT_BINARY_DIR}/tests)
set_target_properties(header_c PROPERTIES C_EXTENSIONS OFF)
