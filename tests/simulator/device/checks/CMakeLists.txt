file(GLOB sources CONFIGURE_DEPENDS *.c *.cpp)
fp8d_test(kernels SOURCES ${sources} USES fp8_sim_device fp8_cpu)
fp8d_simulator_tests(kernels)
file(GLOB kernel_sources CONFIGURE_DEPENDS ${PROJECT_SOURCE_DIR}/cuda/kernels/*.cu*)
list(JOIN kernel_sources ":" kernel_sources)
set_source_files_properties(catches.c PROPERTIES
                            COMPILE_DEFINITIONS KERNEL_SOURCES="${kernel_sources}")

get_target_property(reports fp8_cuda PTXAS_REPORTS)
if(NOT reports)
  add_test(NAME kernel_spills COMMAND sh -c "echo 'skipped: this build does not use nvcc'; exit 77")
  set_tests_properties(kernel_spills PROPERTIES SKIP_RETURN_CODE 77)
  return()
endif()
get_target_property(architecture fp8_cuda OLDEST_ARCHITECTURE)
add_test(NAME kernel_spills COMMAND sh ${CMAKE_CURRENT_SOURCE_DIR}/spills.sh ${reports})
add_test(NAME kernel_spills_can_fail COMMAND sh ${CMAKE_CURRENT_SOURCE_DIR}/spills_can_fail.sh
         ${CMAKE_CUDA_COMPILER} ${architecture} ${PROJECT_SOURCE_DIR})
