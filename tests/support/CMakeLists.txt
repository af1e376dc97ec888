fp8d_folder(fp8_test_main USES fp8_core PkgConfig::check Threads::Threads)
target_compile_definitions(fp8_test_main PUBLIC FP8D_SOURCE_DIR="${PROJECT_SOURCE_DIR}")
