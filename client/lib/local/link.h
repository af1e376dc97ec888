/* The client's end of the local socket: a stream of frames each way. */
#pragma once

#include "client/lib/transport.h"
#include "proto/address.h"
#include "proto/frames.h"

/* What is left to write of some frames, and the descriptor that goes with them or -1. */
typedef struct client_local_write {
  const uint8_t *bytes;
  size_t size;
  int fd;
} client_local_write;

typedef struct client_local_link {
  struct sockaddr_un address;
  bool is_default;
  int64_t connect_ms;

  int fd; /* -1 if it is not connected */
  bool has_gpu;
  uint8_t gpu_uuid[16]; /* of the daemon that greeted last */
  client_local_write unsent;
  fp8_arena arena; /* of the last message */
  proto_frames frames;
} client_local_link;

fp8d_status client_local_link_connect(client_local_link *link, const client_call *call,
                                      fp8d_error *error);
/* Stops writing, and waits until the daemon has closed its end. */
void client_local_link_await_close(const client_local_link *link);
void client_local_link_close(client_local_link *link);

/* Writes as much of `unsent` as the socket takes now. */
fp8d_status client_local_link_write(client_local_link *link, fp8d_error *error);
/* Reads once. It waits at most that long for bytes, or for room if some are unsent. */
fp8d_status client_local_link_read(client_local_link *link, int64_t wait_ms, fp8d_error *error);
/* The next response that has been read whole, or NULL. It lasts until the link's next use. */
fp8d_status client_local_link_next(client_local_link *link, const Fp8d__V1__Response **response,
                                   fp8d_error *error);

/* Waits for the next result, and returns its status. If `call` should stop, it closes the link. */
fp8d_status client_local_link_await(client_local_link *link, const client_call *call,
                                    const Fp8d__V1__Result **result, fp8d_error *error);
/* Sends a request when none is unanswered, with `fd` unless that is -1, and awaits its result. */
fp8d_status client_local_link_ask(client_local_link *link, const Fp8d__V1__Request *request, int fd,
                                  const client_call *call, const Fp8d__V1__Result **result,
                                  fp8d_error *error);

fp8d_status client_local_link_fail_lost(const client_local_link *link, fp8d_error *error);
fp8d_status client_local_link_fail_foreign(const client_local_link *link, fp8d_error *error);
