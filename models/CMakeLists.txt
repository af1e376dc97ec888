pkg_check_modules(pcre2 REQUIRED IMPORTED_TARGET libpcre2-8)
fp8d_folder(fp8_models USES fp8_pipeline fp8_files PkgConfig::jansson PkgConfig::pcre2)
