fp8d_folder(fp8_judge USES fp8_conformance fp8_files PkgConfig::jansson m)
