# Loops are vectorized, but not neighbouring fields of a struct: a wide load of what narrow stores
# have just written stalls.
#
# fp8d_simd_tier(NAME HEADER [FLAGS flags...]): the kernels in simd/, compiled over one vector
# header as the objects fp8_cpu_NAME, which define cpu_add_kernels_NAME.
function(fp8d_simd_tier name header)
  cmake_parse_arguments(PARSE_ARGV 2 arg "" "" "FLAGS")
  file(GLOB sources CONFIGURE_DEPENDS ${CMAKE_CURRENT_FUNCTION_LIST_DIR}/simd/*.c)
  add_library(fp8_cpu_${name} OBJECT ${sources})
  target_compile_definitions(fp8_cpu_${name} PRIVATE CPU_TIER=${name} CPU_TIER_HEADER="${header}")
  target_compile_options(fp8_cpu_${name} PRIVATE -fno-tree-slp-vectorize ${arg_FLAGS})
  target_include_directories(fp8_cpu_${name} PRIVATE
    $<TARGET_PROPERTY:fp8_cpu,INTERFACE_INCLUDE_DIRECTORIES>)
endfunction()

fp8d_folder(fp8_cpu USES fp8_core Threads::Threads m)
target_compile_options(fp8_cpu PRIVATE -fno-math-errno -ftree-vectorize -fno-tree-slp-vectorize)

if(CMAKE_SYSTEM_PROCESSOR MATCHES "x86_64|AMD64")
  fp8d_simd_tier(avx2 cpu/simd/avx2.h FLAGS -mavx2 -mfma -mf16c -mpopcnt)
  fp8d_simd_tier(avx512 cpu/simd/avx512.h
    FLAGS -mavx512f -mavx512bw -mavx512dq -mavx512vl -mfma -mf16c -mpopcnt)
  target_sources(fp8_cpu PRIVATE $<TARGET_OBJECTS:fp8_cpu_avx2> $<TARGET_OBJECTS:fp8_cpu_avx512>)
elseif(CMAKE_SYSTEM_PROCESSOR MATCHES "aarch64|arm64")
  fp8d_simd_tier(neon cpu/simd/neon.h)
  target_sources(fp8_cpu PRIVATE $<TARGET_OBJECTS:fp8_cpu_neon>)
endif()
