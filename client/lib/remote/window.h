/* The batches that are in flight on a link to a daemon, which answers them in order.
 *
 * The remote transport queues and retires them. In between they belong to a wire: the local socket
 * or gRPC. */
#pragma once

#include "client/lib/remote/piece.h"
#include "client/lib/transport.h"
#include "proto/envelope.h"

/* A daemon stops reading at 16 unanswered batches, and would then not see a cancellation. */
#define CLIENT_WINDOW 15

/* How long a call that is to stop waits for the daemon to say what became of it. */
#define CLIENT_GRACE_NS ((int64_t)500 * 1000 * 1000)

/* As the message Mark. A run of 0 stands for none. */
typedef struct client_mark {
  uint64_t run, change;
} client_mark;

typedef struct client_batch {
  fp8_arena arena;   /* the wire may use it too */
  client_call *call; /* NULL once that has ended ahead of the batch's answer */
  bool is_piece, updates_in_place;
  client_piece piece;
  proto_layout layout;
  Fp8d__V1__Batch message; /* whole but for the tensors' bytes */
  fp8d_status stop;        /* why it is to stop, or FP8D_OK */
  int64_t stopped_ns;
  bool is_cancel_due; /* the wire is to tell the daemon so, and clear this */

  /* The wire sets the rest. */
  void *state;
  bool streams_outputs; /* they come back in messages, whole or in chunks, not in shared memory */
  bool is_withdrawn;    /* the daemon has said that it will not run */
  char *report;
  fp8d_place ran_on;
  client_mark mark; /* of its change */
  fp8d_error error;
} client_batch;

/* How many batches have come this far; each count is at most the one before. A batch is sent once
 * its last byte is, and answered once its outputs or its error are in place. */
typedef struct client_window {
  size_t queued, sent, answered, retired;
  client_batch batches[CLIENT_WINDOW];
} client_window;

static inline client_batch *client_batch_at(client_window *window, size_t number) {
  return &window->batches[number % CLIENT_WINDOW];
}

/* Takes what the daemon answered, but for the outputs. */
void client_batch_take_result(client_batch *batch, const Fp8d__V1__Result *result);

void client_window_withdraw(client_window *window, uint64_t id);

/* The request that cancels the next batch for which that is due. False if there is none. */
bool client_window_next_cancel(client_window *window, proto_cancel *cancel);

/* Answers all the rest with `cause`, after the link is closed. A batch that was not sent whole
 * cannot have run. */
void client_window_fail(client_window *window, const fp8d_error *cause);
