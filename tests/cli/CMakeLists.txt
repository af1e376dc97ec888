fp8d_test(pipeline SOURCES test_pipeline.c USES fp8_test_files fp8_pipeline fp8_client LABELS threads)

fp8d_test(cli SOURCES run.c test_commands.c test_faults.c test_large.c test_usage.c test_daemon.c
          USES fp8_test_files)
add_dependencies(test_cli fp8 fp8d)
fp8d_export_headers(test_cli PRIVATE)
