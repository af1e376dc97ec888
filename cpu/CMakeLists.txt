fp8d_folder(fp8_cpu USES fp8_core Threads::Threads m)
