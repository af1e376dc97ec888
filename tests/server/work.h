/* One daemon for a test, and work to give it. */
#pragma once

#include "core/ops.h"
#include "tests/support/daemon.h"
#include "tests/support/test.h"

extern test_daemon server;

/* Starts `server` on the default socket, with metrics. */
#define START_SERVER(...) TEST_DAEMON(&server, "--metrics", "127.0.0.1:0", __VA_ARGS__)
/* Likewise the daemon of faulty_daemon.c. */
void start_faulty_server(void);

fp8d_client *connect_server(void);
void *shared_bytes(fp8d_client *client, size_t bytes);

/* Copies through the daemon. Here and below, an error goes to test_error. */
fp8d_status copy_bytes(fp8d_client *client, void *to, const void *from, size_t bytes);
/* Runs an operation whose list `role` is the resident `name`, of that many bytes or as stored. */
fp8d_status on_resident(fp8d_client *client, fp8d_op op, fp8_role role, const char *name,
                        int64_t bytes);
/* The status report, to free(). */
char *status_report(fp8d_client *client);

/* Fails the test unless the daemon gives a right answer on this client, or a new one for NULL. */
void assert_serves(fp8d_client *client);
/* Waits until the daemon holds nothing for any client. */
void await_idle(void);

/* A batch in shared memory that shows when it has begun, and then reads `from` many times. */
typedef struct long_batch {
  fp8d_op ops[2];
  fp8d_tensor from, to; /* 16 MiB each; `to` takes only the norm */
  fp8d_tensor one, begun, norm, reads[];
} long_batch;

/* A terabyte outlasts any test's steps, on however fast a machine; a test ends it by force. */
enum { ENDLESS = 1 << 16 };
long_batch *long_batch_new(fp8d_client *client, size_t reads);
/* Submits it, and waits until it has begun. */
fp8d_request *long_batch_begin(fp8d_client *client, const long_batch *batch);
