file(GLOB sources CONFIGURE_DEPENDS *.c resident/*.c)
fp8d_folder(fp8_engine SOURCES ${sources} USES fp8_cpu ${FP8D_GPU} PkgConfig::jansson)
