pkg_check_modules(check REQUIRED IMPORTED_TARGET check)

# fp8d_test(NAME SOURCES files... USES targets... [LABELS labels...] [SIMULATED_GPU]): a Check
# program. Each source registers its cases with TEST_CASES. The label `threads` also runs it under
# ThreadSanitizer.
function(fp8d_test name)
  cmake_parse_arguments(PARSE_ARGV 1 arg "SIMULATED_GPU" "" "SOURCES;USES;LABELS")
  add_executable(test_${name} ${arg_SOURCES})
  target_link_libraries(test_${name} PRIVATE fp8_test_main ${arg_USES})
  set_target_properties(test_${name} PROPERTIES
    SIMULATED_GPU ${arg_SIMULATED_GPU} RUNTIME_OUTPUT_DIRECTORY ${PROJECT_BINARY_DIR}/tests)
  add_test(NAME ${name} COMMAND test_${name})
  set_tests_properties(${name} PROPERTIES LABELS "${arg_LABELS}" SKIP_RETURN_CODE 77 TIMEOUT 3600)
  if("threads" IN_LIST arg_LABELS)
    add_dependencies(threaded_tests test_${name})
    set_tests_properties(${name} PROPERTIES ENVIRONMENT
      "TSAN_OPTIONS=suppressions=${PROJECT_SOURCE_DIR}/tests/support/grpc.supp")
  endif()
endfunction()
add_custom_target(threaded_tests DEPENDS programs)

# The simulator, and the suites that use it, need CUDA's headers.
find_path(FP8D_CUDA_INCLUDE cuda_fp8.h HINTS ENV CUDA_HOME ENV CUDA_PATH PATHS /usr/local/cuda
          PATH_SUFFIXES include)
option(FP8D_REQUIRE_SIMULATOR "Fail if the CUDA simulator is not built, or skips a test" OFF)
if(FP8D_REQUIRE_SIMULATOR AND NOT FP8D_CUDA_INCLUDE)
  message(FATAL_ERROR "FP8D_REQUIRE_SIMULATOR is on, but CUDA's headers were not found: set "
                      "FP8D_CUDA_INCLUDE to the folder that holds cuda_fp8.h")
endif()

# fp8d_simulator_tests(TESTS...): with FP8D_REQUIRE_SIMULATOR, they fail if they skip anything.
function(fp8d_simulator_tests)
  if(FP8D_REQUIRE_SIMULATOR)
    set_tests_properties(${ARGN} PROPERTIES SKIP_RETURN_CODE -1 FAIL_REGULAR_EXPRESSION "skipped: ")
  endif()
endfunction()

add_subdirectory(support)
file(GLOB suites CONFIGURE_DEPENDS */CMakeLists.txt)
list(FILTER suites EXCLUDE REGEX "/support/CMakeLists.txt$")
foreach(suite ${suites})
  get_filename_component(folder ${suite} DIRECTORY)
  get_filename_component(name ${folder} NAME)
  add_subdirectory(${folder} ${PROJECT_BINARY_DIR}/test-objects/${name})
endforeach()
