fp8d_folder(fp8_core USES m)
target_include_directories(fp8_core PUBLIC ${PROJECT_SOURCE_DIR}/include)
