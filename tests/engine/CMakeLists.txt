fp8d_test(engine SOURCES scheduler.c USES fp8_client LABELS threads)
