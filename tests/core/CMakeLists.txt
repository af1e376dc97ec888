fp8d_test(core SOURCES validate.c parameters.c dtype.c scheme.c grid.c plan.c text.c USES fp8_client)
