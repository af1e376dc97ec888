fp8d_test(pieces SOURCES test_pieces.c USES fp8_client m)
