fp8d_folder(fp8_files USES fp8_core PkgConfig::jansson PkgConfig::zlib)
