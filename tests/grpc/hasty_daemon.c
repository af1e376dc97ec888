/* Linked around gRPC: prints the times whose names hold $HASTEN, and makes them 100 times shorter.
 */
#include <grpc/grpc.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

__typeof__(grpc_server_create) __real_grpc_server_create, __wrap_grpc_server_create;

grpc_server *__wrap_grpc_server_create(const grpc_channel_args *args, void *reserved) {
  const char *part = getenv("HASTEN");
  for (grpc_arg *arg = args->args; part && arg < args->args + args->num_args; arg++) {
    if (!strstr(arg->key, part) || !strstr(arg->key, "_ms")) continue;
    printf("%s=%d\n", arg->key, arg->value.integer);
    arg->value.integer /= 100;
  }
  return __real_grpc_server_create(args, reserved);
}
