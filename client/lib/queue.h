/* A client's calls on their way through its transport, in the order they were made.
 *
 * One thread at a time drives the transport: it starts calls, passes on their deadlines and
 * cancellations, and completes them. Mostly that is the caller's own thread, inside fp8d_run,
 * fp8d_submit, fp8d_poll or fp8d_wait. But a submitted call must get on while its caller does other
 * things. One that cannot be handed to the engine whole, at once, is therefore driven by a helper
 * thread, which starts with the first such call. Between calls, that thread also gives up
 * memory that was kept in vain. */
#pragma once

#include <sys/queue.h>

#include "client/lib/remote/device_staging.h"
#include "engine/thread.h"

typedef struct client_entry {
  TAILQ_ENTRY(client_entry) neighbours;
  enum { CLIENT_WAITING, CLIENT_STARTING, CLIENT_IN_FLIGHT, CLIENT_STOPPING, CLIENT_ENDED } stage;
  /* Where its caller wants these; either may be NULL. */
  char **report;
  fp8d_place *ran_on;
  client_call call;
} client_entry;

typedef TAILQ_HEAD(client_entries, client_entry) client_entries;

typedef struct client_queue {
  /* These two belong to the driver. */
  client_transport *transport;
  client_device_staging staging;

  pthread_mutex_t lock;
  pthread_cond_t moved, helper_called;
  client_entries waiting, in_flight;
  uint64_t last_id;
  int64_t tidy_ns; /* when the transport is to tidy next, or 0 */
  bool (*tidy_also)(void *context);
  void *tidy_context;
  int sleepers; /* on `moved` */
  bool is_driven, has_helper, is_closing;
  pthread_t helper;
} client_queue;

void client_queue_init(client_queue *queue, client_transport *transport);
/* Waits for all calls, and ends the helper. client_queue_poll still works afterwards. */
void client_queue_drain(client_queue *queue);
void client_queue_destroy(client_queue *queue);

/* A blocking call uses enter, run and leave, in that order. The first waits until the entry is next
 * and this thread drives, or else fails if the call is late or cancelled. */
fp8d_status client_queue_enter(client_queue *queue, client_entry *entry);
void client_queue_run(client_queue *queue, client_entry *entry);
void client_queue_leave(client_queue *queue);

/* In place of client_queue_enter, for a thread that has not left since its last call: the entry
 * goes before all that wait. */
void client_queue_stay(client_queue *queue, client_entry *entry);

/* Waits for all earlier calls, and lends this thread the transport until client_queue_leave. */
void client_queue_hold(client_queue *queue);

/* The same if that takes no waiting. Returns whether it has the transport. */
bool client_queue_try_hold(client_queue *queue);

/* Has the helper call `tidy_also` between calls, with the transport held, every CLIENT_TIDY_NS
 * until it returns false. Any thread may ask. */
void client_queue_tidy_with(client_queue *queue, bool (*tidy_also)(void *context), void *context);

/* For the thread that drives: the transport may now keep device memory that it is to tidy. */
void client_queue_tidy_later(client_queue *queue);

/* After a failure, the entry is not in the queue. */
fp8d_status client_queue_submit(client_queue *queue, client_entry *entry, fp8d_error *error);
/* Returns whether a submitted entry has ended, at the latest after `timeout_ms`. */
bool client_queue_poll(client_queue *queue, client_entry *entry, int64_t timeout_ms);
/* Sets the flag that a submitted call has as `cancelled`, and tells the transport if it is free. */
void client_queue_cancel(client_queue *queue, atomic_bool *cancelled);
