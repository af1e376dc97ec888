/* gRPC now logs through Abseil and runs on an EventEngine, and neither has a C interface. */
#include <absl/log/globals.h>
#include <grpc/event_engine/event_engine.h>
#include <grpc/grpc.h>
#include <stdlib.h>
#include <unistd.h>

#include "proto/grpc/runtime.h"

enum { POLL_US = 100, MOST_POLLS = 10000 };

static bool has_other_users;

void rpc_init(void) {
  if (!getenv("GRPC_VERBOSITY")) absl::SetMinLogLevel(absl::LogSeverityAtLeast::kFatal);
  has_other_users = grpc_is_initialized();
  grpc_init();
}

/* A connection that is closing keeps gRPC and its engine running for a moment after the shutdown.
 * The engine's threads end with its last reference, so this takes one and lets go of it last. */
void rpc_shutdown(void) {
  int polls_left = has_other_users ? 0 : MOST_POLLS;
#if RPC_CORE_VERSION >= 46 /* gRPC 1.71 */
  auto engine = grpc_event_engine::experimental::GetDefaultEventEngine();
  grpc_shutdown_blocking();
  while (engine.use_count() > 1 && polls_left-- > 0) usleep(POLL_US);
  engine.reset();
#else
  grpc_shutdown_blocking();
#endif
  while (grpc_is_initialized() && polls_left-- > 0) usleep(POLL_US);
}
