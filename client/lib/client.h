/* The client behind fp8d.h: a transport, and turns that keep its calls in order. */
#pragma once

#include "client/lib/device_staging.h"
#include "engine/thread.h"

/* A place in the line for the transport. Only the first may use it. */
typedef struct client_waiter {
  struct client_waiter *next;
  fp8d_request *request; /* NULL for a thread that waits itself */
} client_waiter;

struct fp8d_client {
  client_transport *transport;
  fp8d_dtype default_dtype, default_format;
  unsigned forks; /* how often the process had forked at connect */

  /* Whoever has the turn owns these three, and the transport. */
  fp8_arena arena;
  void *allocations; /* a tsearch tree */
  client_device_staging staging;

  pthread_mutex_t lock;
  pthread_cond_t moved;
  client_waiter *line, *last;
  bool has_worker, closing;
  pthread_t worker; /* runs submitted requests */
};

/* Refuses NULL, and a client from before a fork. */
fp8d_status client_check(const fp8d_client *client, fp8d_error *error);

/* Waits for the turn. With a `call`, it gives up when that is late or cancelled. */
fp8d_status client_turn_take(fp8d_client *client, client_waiter *waiter, const client_call *call,
                             fp8d_error *error);
void client_turn_end(fp8d_client *client, client_waiter *waiter);
/* The two halves of waiting in line, with the lock held. */
void client_line_join(fp8d_client *client, client_waiter *waiter);
void client_line_leave(fp8d_client *client, const client_waiter *waiter);

/* Copies a caller's struct that starts with its size, which may be another version's. */
fp8d_status client_adopt_struct(void *to, size_t size, const void *from, const char *name,
                                fp8d_error *error);

/* Fills `call` from the options, and sets `*report` to where its report goes. */
fp8d_status client_call_begin(client_call *call, const fp8d_call_options *options, char ***report,
                              fp8d_error *error);
/* Sets the call's operations, in this version's structs, and checks them. */
fp8d_status client_call_set_ops(client_call *call, const fp8d_client *client, const fp8d_op *ops,
                                size_t count, fp8_arena *arena, fp8d_error *error);
/* Runs the call on the transport, with the turn held. `error` is not NULL. */
fp8d_status client_call_run(fp8d_client *client, client_call *call, char **report,
                            fp8d_error *error);

void client_free_allocations(fp8d_client *client);
