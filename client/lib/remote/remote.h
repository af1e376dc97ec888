/* What the transports to a daemon share: turning calls into batches, and keeping those in order.
 *
 * A call travels as one batch, as a run of a plan that the daemon keeps, or, if it is large and
 * uses no state, as pieces. A batch is sent without waiting for those before it, unless it reads
 * host memory that one of their answers has yet to fill. */
#pragma once

#include "client/lib/remote/kept.h"
#include "client/lib/remote/pieces.h"
#include "client/lib/remote/standing.h"

typedef struct client_remote client_remote;

typedef struct client_wire {
  /* These two are called with an empty window. Only connecting may block. */
  bool (*is_connected)(client_remote *remote);
  fp8d_status (*connect)(client_remote *remote, const client_call *call, fp8d_error *error);
  /* Whether it has the buffers for a batch now. NULL if it always has. */
  bool (*has_room)(client_remote *remote, const client_batch *batch);
  /* Packs the message of a batch that is about to be queued. */
  fp8d_status (*prepare)(client_remote *remote, client_batch *batch, fp8d_error *error);
  /* Sends what it can without waiting. */
  void (*send)(client_remote *remote);
  /* Sends, and takes answers. It waits at most that long for one. */
  void (*receive)(client_remote *remote, int64_t wait_ms);

  /* Closes the link at once, and answers all batches in flight with `cause`. */
  void (*abandon)(client_remote *remote, fp8d_error cause);

  int64_t largest_whole; /* bytes to move, past which a call goes in pieces if it can */
  int64_t piece_bytes;   /* to aim for in a piece */
  size_t pieces;         /* in flight */
  bool keeps_no_plans;
} client_wire;

/* A wire's own struct starts with this one. Set the first three fields, and zero the rest. */
struct client_remote {
  client_transport transport;
  const client_wire *wire;
  const proto_locator *locator; /* finds tensors in shared memory; NULL if there is none */

  client_window window;
  uint64_t laid_out; /* the call whose layout the window's next batch has already, or 0 */
  client_kept_plans plans;
  client_standing standing;
  client_pieces pieces; /* of the call that travels so; it is alone on the link */
};

/* The transport's methods of the same names. */
bool client_remote_start(client_transport *transport, client_call *call, bool may_wait);
void client_remote_advance(client_transport *transport, int64_t wait_ms);
void client_remote_stop(client_transport *transport, client_call *call, fp8d_status why);
void client_remote_forget(client_transport *transport, void *kept);
#define CLIENT_REMOTE_METHODS                                                                      \
  .start = client_remote_start, .advance = client_remote_advance, .stop = client_remote_stop,      \
  .forget = client_remote_forget

bool client_remote_is_idle(const client_remote *remote);

/* Replaces the link by a new one. */
fp8d_status client_remote_connect(client_remote *remote, const client_call *call,
                                  fp8d_error *error);
/* Before the link is closed: frees the leased names, if the daemon answers soon. */
void client_remote_end_lease(client_remote *remote);
/* Once the link is closed. */
void client_remote_destroy(client_remote *remote);
