fp8d_folder(fp8_test_files SOURCES make_files.c USES fp8_test_main fp8_files)

fp8d_test(files SOURCES test_safetensors.c test_npy.c test_output.c test_pair.c
  USES fp8_test_files)
# test_output.c stands in for a full disk, and for a file system without O_TMPFILE.
# test_pair.c ends the process between two renames.
target_link_options(test_files PRIVATE LINKER:--wrap=open,--wrap=pwrite,--wrap=fsync,--wrap=rename)
