/* The client's end of the local socket. Requests are answered in order.
 *
 * While a batch is unanswered the daemon may write the caller's memory, so such a link is never
 * simply closed: it ends with the answers, or when the daemon has closed its end. */
#pragma once

#include "client/lib/transport.h"
#include "proto/address.h"
#include "proto/frames.h"

typedef struct client_local_link {
  struct sockaddr_un address;
  bool is_default;
  int64_t connect_ms;

  int fd; /* -1 if it is not connected */
  bool has_gpu;
  uint8_t gpu_uuid[16]; /* of the daemon that greeted last */
  size_t unanswered;
  fp8d_status stop; /* why the unanswered batches were cancelled, or FP8D_OK */
  fp8_arena arena;  /* of the last message */
  proto_frames frames;
} client_local_link;

fp8d_status client_local_link_connect(client_local_link *link, const client_call *call,
                                      fp8d_error *error);
void client_local_link_close(client_local_link *link);

/* Sends a request, with the descriptor `fd` unless that is -1. After a failure the daemon has not
 * got it. */
fp8d_status client_local_link_send(client_local_link *link, const Fp8d__V1__Request *request,
                                   int fd, const client_call *call, fp8d_error *error);

/* Waits for the oldest unanswered batch. If `call` should stop, it has the daemon cancel, and waits
 * on. `*report` is as for proto_decode_result. */
fp8d_status client_local_link_receive(client_local_link *link, const client_call *call,
                                      char **report, fp8d_error *error);

/* Sends a request that is not a batch, when none is unanswered, and waits for its result, which
 * lasts until the link's next use. If `call` should stop, it closes the link. */
fp8d_status client_local_link_ask(client_local_link *link, const Fp8d__V1__Request *request, int fd,
                                  const client_call *call, const Fp8d__V1__Result **result,
                                  fp8d_error *error);
