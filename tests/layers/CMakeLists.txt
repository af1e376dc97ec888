add_test(NAME layers COMMAND ${CMAKE_CURRENT_SOURCE_DIR}/circles.sh ${PROJECT_SOURCE_DIR}
                             ${PROJECT_BINARY_DIR})
