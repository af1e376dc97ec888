fp8d_test(proto SOURCES codec.c frames.c layout.c refusals.c far_side.c USES fp8_proto)
