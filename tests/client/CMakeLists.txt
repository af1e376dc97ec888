fp8d_test(client SOURCES calls.c signals.c USES fp8_client LABELS threads)
