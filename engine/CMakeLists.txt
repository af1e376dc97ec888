fp8d_folder(fp8_engine USES fp8_cpu ${FP8D_GPU} PkgConfig::jansson)
