fp8d_test(cpu SOURCES support.c spans.c conformance.c encode.c kernels.c same_bits.c
  USES fp8_engine fp8_conformance)
fp8d_test(cpu_threads SOURCES pool.c tuning.c USES fp8_cpu LABELS threads)
fp8d_export_headers(test_cpu PRIVATE)

# The same kernels with 16-byte vectors, the width of NEON and SSE.
if(CMAKE_SYSTEM_PROCESSOR MATCHES "x86_64|AMD64")
  fp8d_simd_tier(narrow ${CMAKE_CURRENT_SOURCE_DIR}/narrow.h
    FLAGS -msse4.2 -mfma -mf16c -mpopcnt -O1 -DCPU_CHECK_PRECONDITIONS)
  target_sources(test_cpu PRIVATE $<TARGET_OBJECTS:fp8_cpu_narrow>)
endif()

# The shipped AVX-512 kernels once more, over SIMDe, for processors that cannot run them.
find_path(SIMDE_INCLUDE_DIR simde/x86/avx512.h)
if(SIMDE_INCLUDE_DIR)
  # Of the sanitizers' checks it keeps those of bounds. The others would take minutes to compile for
  # all of SIMDe's inlined functions, and the tiers above have them for the same source.
  if(FP8D_SANITIZE MATCHES address)
    set(fewer_checks -fno-sanitize=undefined -fno-sanitize-address-use-after-scope)
  endif()
  fp8d_simd_tier(emulated ${CMAKE_CURRENT_SOURCE_DIR}/emulated.h FLAGS -Wno-psabi -O1
    -DCPU_CHECK_PRECONDITIONS ${fewer_checks})
  target_sources(test_cpu PRIVATE $<TARGET_OBJECTS:fp8_cpu_emulated>)
  target_compile_definitions(test_cpu PRIVATE FP8_HAVE_EMULATED_TIER)
endif()
