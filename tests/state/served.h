/* A daemon that keeps its addresses over restarts, and counters in it. */
#pragma once

#include "tests/support/batch.h"
#include "tests/support/daemon.h"

extern test_daemon kept;

/* With the state directory "state". */
#define START_KEPT(...)                                                                            \
  TEST_DAEMON(&kept, "--device", "cpu", "--state-dir", "state", "--metrics", "127.0.0.1:0",        \
              "--listen", kept_port(), __VA_ARGS__)
const char *kept_port(void);

/* The two transports are two tenants. */
fp8d_client *connect_kept(bool over_grpc);
void stop_kept(void);

/* These use `test_client`. */
fp8d_status create_counter(const char *name, uint32_t options);
fp8d_status advance_counter(const char *name);
int64_t read_counter(const char *name);
