/* What each transport costs with no fp8d in it. */
#pragma once

#include "harness.h"
#include "proto/grpc/setup.h"

/* These two fork their peers, so they come before any thread starts. The peers die with us. */
int *start_unix_echo(void);
const char *start_raw_server(void);

/* One small message to the echo, and back. */
void run_unix_echo(void *echo);

typedef struct bare_channel {
  grpc_channel *channel;
  grpc_completion_queue *queue;
  const fp8d_op *op; /* whose bytes run_raw_stream moves */
} bare_channel;

bare_channel open_channel(const char *address);
void close_channel(bare_channel *channel);

/* The daemon's empty call. */
void run_ping(void *channel);

/* Sends x to the raw server in slices of 1 MiB, and copies half as many bytes back into out. The
 * server drops what it gets, and both ends keep gRPC's own growing windows. */
void run_raw_stream(void *context);
