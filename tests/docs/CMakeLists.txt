# Runs what the manual shows. Its Python blocks belong to tests/interop/test_docs.py.
file(GLOB pages CONFIGURE_DEPENDS ${PROJECT_SOURCE_DIR}/README.md ${PROJECT_SOURCE_DIR}/docs/*.md)
if(NOT FP8D_SANITIZE)
  add_test(NAME docs COMMAND ${CMAKE_CURRENT_SOURCE_DIR}/run_pages.sh ${PROJECT_BINARY_DIR} ${pages})
endif()
