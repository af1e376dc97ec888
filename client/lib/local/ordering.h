/* Ordered calls on a link to a local daemon: the client's part in cuda/relay.h. */
#pragma once

#include "client/lib/local/memory.h"
#include "cuda/relay.h"

/* Set `memory`, and zero the rest. */
typedef struct client_ordering {
  client_local_memory *memory;
  cuda_sender *sender; /* NULL until a call needs it */
  int ordinal;         /* the sender's */
  cuda_progress *page; /* a pair of counters for each connection in turn */
  size_t connections;
  bool is_stranded; /* a stream may wait for ever, for a daemon that is gone */

  /* Of this connection. */
  cuda_progress *progress; /* NULL unless calls can be ordered */
  bool is_refused;
  uint64_t signalled, queued; /* the numbers of the last calls that came that far */
} client_ordering;

/* Sets `progress` if calls can be ordered. It fails only if the link does, and needs one with no
 * unanswered batch. */
fp8d_status client_ordering_open(client_ordering *ordering, int ordinal, const client_call *call,
                                 fp8d_error *error);

/* Before an ordered call's batch is sent: gives its `order`. */
fp8d_status client_ordering_signal(client_ordering *ordering, void *stream, uint64_t *number,
                                   fp8d_error *error);
/* Once the daemon has queued it. */
fp8d_status client_ordering_follow(client_ordering *ordering, void *stream, fp8d_error *error);

/* Whether the kernels of the call with that number have ended. It asks nothing of CUDA. */
bool client_ordering_has_finished(const client_ordering *ordering, uint64_t number);
/* Waits until those of all calls have. It fails if `call` should stop, or if the daemon has gone
 * and left some undone; then it also closes the link. */
fp8d_status client_ordering_settle(client_ordering *ordering, const client_call *call,
                                   fp8d_error *error);

/* Before the link is closed. */
void client_ordering_disconnect(client_ordering *ordering);
/* Comes before the memory is closed. */
void client_ordering_close(client_ordering *ordering);
