fp8d_folder(fp8_store USES fp8_files)
