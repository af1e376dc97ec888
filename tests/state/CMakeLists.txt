fp8d_test(state SOURCES resident.c views.c recipes.c model.c save.c USES fp8_client)
