/* Before 1.65, gRPC has a log of its own. */
#include <grpc/support/log.h>

#include "proto/grpc/quiet.h"

static void drop_line(gpr_log_func_args *line) { (void)line; }

void rpc_silence_log(void) { gpr_set_log_function(drop_line); }
