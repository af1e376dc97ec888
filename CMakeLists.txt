cmake_minimum_required(VERSION 3.25)
project(fp8d VERSION 0.2.0 LANGUAGES C CXX DESCRIPTION "FP8 quantization as a service")

option(FP8D_CUDA "Build the CUDA back end if nvcc is found" ON)
option(FP8D_TESTS "Build the tests and benchmarks" ON)
option(FP8D_WERROR "Treat warnings as errors" OFF)
option(FP8D_FUZZ "Build the libFuzzer targets (needs clang)" OFF)
set(FP8D_SANITIZE "" CACHE STRING "Sanitizers, such as address,undefined or thread")

include(GNUInstallDirs)
include(cmake/Compiler.cmake)
include(cmake/Folders.cmake)

find_package(Threads REQUIRED)
find_package(PkgConfig REQUIRED)
pkg_check_modules(jansson REQUIRED IMPORTED_TARGET jansson)
pkg_check_modules(zlib REQUIRED IMPORTED_TARGET zlib)

foreach(folder core cpu cuda engine proto proto/grpc files files/store conformance client/lib client/lib/grpc
               files/pipeline models conformance/bench conformance/judge server
               client/cli client/python)
  add_subdirectory(${folder})
endforeach()
add_custom_target(programs DEPENDS fp8 fp8d fp8d_shared fp8d_grpc fp8_shell_files)
if(TARGET fp8d_python)
  add_dependencies(programs fp8d_python)
endif()

if(SKBUILD)
  include(cmake/Wheel.cmake)
else()
  include(cmake/Install.cmake)
endif()

if(FP8D_TESTS)
  enable_testing()
  add_subdirectory(tests)
endif()
