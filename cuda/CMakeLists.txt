fp8d_folder(fp8_cuda SOURCES absent.c USES fp8_core)
