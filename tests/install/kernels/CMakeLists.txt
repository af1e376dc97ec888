# The CPU back end and the conformance cases alone. They need only the C library, so they
# cross-build with nothing but a compiler.
cmake_minimum_required(VERSION 3.25)
project(fp8d_kernels VERSION 0 LANGUAGES C)
get_filename_component(PROJECT_SOURCE_DIR ../../.. ABSOLUTE)
include(${PROJECT_SOURCE_DIR}/cmake/Compiler.cmake)
include(${PROJECT_SOURCE_DIR}/cmake/Folders.cmake)
find_package(Threads REQUIRED)
foreach(folder core cpu conformance)
  add_subdirectory(${PROJECT_SOURCE_DIR}/${folder} ${folder})
endforeach()
add_executable(check_kernels check_kernels.c)
target_link_libraries(check_kernels PRIVATE fp8_cpu fp8_conformance)
