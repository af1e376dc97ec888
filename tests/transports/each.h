/* Loop tests that run once on each transport, with `test_client`. */
#pragma once

#include "tests/support/batch.h"
#include "tests/support/daemon.h"

enum { EMBEDDED, LOCAL, GRPC, TRANSPORTS };

extern test_daemon server;

void open_transport(int transport);
/* Also checks that the daemon has got all memory back. */
void close_transport(int transport);
/* Replaces the daemon by a new one at the same addresses. */
void restart_server(void);

fp8d_request *submit(fp8d_op op);
