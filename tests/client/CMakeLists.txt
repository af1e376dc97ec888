fp8d_test(client SOURCES calls.c signals.c USES fp8_client LABELS threads)

fp8d_test(allocations SOURCES allocations.c USES fp8_client)
target_link_options(test_allocations PRIVATE
  LINKER:--wrap=malloc,--wrap=calloc,--wrap=strdup,--wrap=aligned_alloc,--wrap=tsearch)
