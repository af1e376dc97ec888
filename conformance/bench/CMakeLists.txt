fp8d_folder(fp8_bench SOURCES bench.c floor.c rows.c USES fp8_client fp8_cpu m)

# The floor's loop is built for each tier, so that it is as wide as the kernels it is set against.
set(floor_flags_scalar "")
set(floor_tiers scalar)
if(CMAKE_SYSTEM_PROCESSOR MATCHES "x86_64|AMD64")
  set(floor_flags_avx2 -mavx2)
  set(floor_flags_avx512 -mavx512f)
  list(APPEND floor_tiers avx2 avx512)
endif()
foreach(tier ${floor_tiers})
  add_library(fp8_floor_${tier} OBJECT floor_loop.c)
  target_compile_definitions(fp8_floor_${tier} PRIVATE FLOOR_LOOP=bench_floor_loop_${tier})
  target_compile_options(fp8_floor_${tier} PRIVATE ${floor_flags_${tier}})
  target_include_directories(fp8_floor_${tier} PRIVATE
    $<TARGET_PROPERTY:fp8_bench,INTERFACE_INCLUDE_DIRECTORIES>)
  target_sources(fp8_bench PRIVATE $<TARGET_OBJECTS:fp8_floor_${tier}>)
endforeach()
