fp8d_folder(fp8_pipeline USES fp8_files fp8_client Threads::Threads)
