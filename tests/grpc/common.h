/* Each test has one daemon on a free loopback port. */
#pragma once

#include "client/lib/grpc/stream.h"
#include "tests/support/daemon.h"
#include "tests/support/test.h"

extern test_daemon served;

#define SERVE(...)                                                                                 \
  TEST_DAEMON(&served, "--listen", "127.0.0.1:0", "--metrics", "127.0.0.1:0", "--grpc-threads",    \
              "3", __VA_ARGS__)
#define IN_FLIGHT "fp8d_in_flight_bytes"
#define CONNECTIONS "fp8d_connections"

fp8d_client *connect_plainly(void);

/* Doubles `count` floats on the daemon, and checks them if that succeeds. */
fp8d_status double_floats(fp8d_client *client, int64_t count, const fp8d_call_options *options);

/* An operation on the resident f32 vector "w". */
fp8d_status on_resident(fp8d_client *client, fp8d_op_kind kind, float *data, int64_t count);

/* A Link stream on which a test sends whatever it likes. */
typedef struct raw_link {
  client_route route;
  client_stream stream;
  fp8_arena arena;
} raw_link;

void raw_open(raw_link *link);
/* It needs raw_close after a failure too. */
fp8d_status raw_try_open(raw_link *link);
void raw_close(raw_link *link);
void raw_send(raw_link *link, const void *bytes, size_t size);
/* Announces a copy of `bytes` streamed bytes, and `unwritten` more that come back after them. */
void raw_send_copy(raw_link *link, int64_t bytes, int64_t unwritten);
void raw_send_chunk(raw_link *link, char fill, size_t size);
const Fp8d__V1__Response *raw_receive(raw_link *link);
/* The status of the next result, or of the call's end, with the message in test_error. */
fp8d_status raw_result(raw_link *link);
fp8d_status raw_end(raw_link *link);

/* Sends one message without TLS or a token. `response` takes the start of the answer. */
grpc_status_code unary_call(const char *address, const char *method, const void *request,
                            size_t size, char response[256]);
