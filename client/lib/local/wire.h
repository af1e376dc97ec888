/* Batches on the local socket. Tensors in shared memory are named. Others pass through a staging
 * region, or in the messages if they are few bytes and no region is at hand. */
#pragma once

#include "client/lib/local/ordering.h"
#include "client/lib/remote/window.h"

#define CLIENT_LOCAL_STAGINGS 8

/* The daemon knows it by its index plus 1. */
typedef struct client_local_staging {
  client_local_region region; /* with a `number` once the daemon has it */
  bool is_busy;
} client_local_staging;

/* Set the first four fields, and zero the rest. */
typedef struct client_local_wire {
  client_local_link *link;
  client_local_memory *memory;
  client_window *window;
  client_ordering *ordering;

  client_local_staging stagings[CLIENT_LOCAL_STAGINGS];
  enum { CLIENT_WRITES_NOTHING, CLIENT_WRITES_BATCH, CLIENT_WRITES_CANCEL } writes;
  bool is_write_closed;
  uint8_t cancel_frame[32];
} client_local_wire;

/* As in client_wire. */
bool client_local_wire_has_room(const client_local_wire *wire, const client_batch *batch);
fp8d_status client_local_wire_prepare(client_local_wire *wire, client_batch *batch,
                                      fp8d_error *error);
void client_local_wire_send(client_local_wire *wire);
void client_local_wire_receive(client_local_wire *wire, int64_t wait_ms);

/* Frees the staging regions, once the link is closed, and is then ready for another. */
void client_local_wire_reset(client_local_wire *wire);
