#include <grpc/grpc.h>
#include <grpc/support/log.h>
#include <stdlib.h>

#include "proto/grpc/runtime.h"

static void drop_line(gpr_log_func_args *line) { (void)line; }

void rpc_init(void) {
  if (!getenv("GRPC_VERBOSITY")) gpr_set_log_function(drop_line);
  grpc_init();
}

void rpc_shutdown(void) { grpc_shutdown_blocking(); }
