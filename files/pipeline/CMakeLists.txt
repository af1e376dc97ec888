# It calls only what fp8d.h declares, so its users choose the static library or the shared one.
fp8d_folder(fp8_pipeline USES fp8_files Threads::Threads)
