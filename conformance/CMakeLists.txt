file(GLOB sources CONFIGURE_DEPENDS *.c cases/*.c reference/*.c)
fp8d_folder(fp8_conformance SOURCES ${sources} USES fp8_core Threads::Threads)
target_compile_options(fp8_conformance PRIVATE -fno-math-errno)
