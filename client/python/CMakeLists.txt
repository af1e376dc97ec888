# The binding's C half. It keeps to Python's stable ABI, so one file serves 3.10 and all later.
if(SKBUILD)
  set(required REQUIRED)
endif()
find_package(Python 3.10 COMPONENTS Interpreter Development.Module ${required})
if(NOT Python_FOUND)
  message(STATUS "Not building the Python binding: it needs Python 3.10 or later and python3-dev")
  return()
endif()

file(GLOB sources CONFIGURE_DEPENDS native/*.c)
add_library(fp8d_python MODULE ${sources})
fp8d_export_headers(fp8d_python PRIVATE)
target_include_directories(fp8d_python SYSTEM PRIVATE ${PROJECT_SOURCE_DIR}/third_party/dlpack)
target_compile_definitions(fp8d_python PRIVATE Py_LIMITED_API=0x030A0000)
target_compile_options(fp8d_python PRIVATE -fno-plt) # a small call makes dozens of library calls
target_link_libraries(fp8d_python PRIVATE Python::Module fp8d_shared fp8_models fp8_judge fp8_core
  ${CMAKE_DL_LIBS})
target_link_options(fp8d_python PRIVATE LINKER:--exclude-libs,ALL)
set_target_properties(fp8d_python PROPERTIES
  PREFIX "" OUTPUT_NAME fp8d_native SUFFIX .abi3.so BUILD_WITH_INSTALL_RPATH ON INSTALL_RPATH $ORIGIN)
