set(here ${CMAKE_CURRENT_SOURCE_DIR})
add_test(NAME compat_stored COMMAND ${here}/stored.sh ${PROJECT_BINARY_DIR})

if(NOT FP8D_SANITIZE)
  file(GLOB released CONFIGURE_DEPENDS released/*.txt)
  add_test(NAME compat_surface COMMAND ${here}/surface.sh ${PROJECT_BINARY_DIR} ${released})
  add_test(NAME compat_surface_sees_a_break
           COMMAND ${here}/surface.sh ${PROJECT_BINARY_DIR} ${here}/broken.txt)
  set_tests_properties(compat_surface_sees_a_break PROPERTIES PASS_REGULAR_EXPRESSION
    "^no longer holds: constant[^\n]*\nno longer holds: field[^\n]*\nno longer holds: symbol[^\n]*\nno longer holds: wire[^\n]*\n$")
endif()
