/* The requests of one client of the local socket, from their frames to their answers. All of it
 * runs on the loop's thread, but for its work items. connection.c moves the bytes. */
#pragma once

#include <stdatomic.h>

#include "proto/frames.h"
#include "server/batch.h"
#include "server/regions.h"
#include "server/stream.h"

/* The unanswered requests after which a connection is not read. */
#define SERVER_CALL_DEPTH 16
/* Reads end at a descriptor, so only the request being read and the next can each have one. */
#define SERVER_HELD_FDS 3

typedef struct server_connection server_connection;

typedef struct server_local_call {
  server_connection *connection;
  server_batch *batch;       /* the arena and the result of any request */
  uint32_t region;           /* that it added */
  ProtobufCBinaryData event; /* of the queue that it opened */
  bool is_alone;             /* no other was unanswered when it came */
  bool is_queued;            /* as in the result */
  bool ended;
  server_work on_end;
} server_local_call;

typedef struct server_connections {
  server_connection *first;
  atomic_bool draining; /* also read on the threads that close connections */
  uv_timer_t retry;     /* for those that wait for their streams */
} server_connections;

struct server_connection {
  server_connections *list;
  server_connection *next, **place;
  server_session session;
  server_regions regions;
  server_plans plans;
  server_stream stream;
  bool waits_for_stream; /* to be idle */
  int fd, watched;
  uv_poll_t poll;
  bool closing;
  uint64_t closing_since; /* the loop's time */
  bool is_overdue;        /* the daemon is stopping, and waits no longer for the client */
  const char *fault;      /* why the connection is to be dropped, or NULL */
  /* Called on the loop when a call has moved on by itself. */
  void (*on_progress)(server_connection *connection);

  server_local_call calls[SERVER_CALL_DEPTH]; /* a ring */
  unsigned first_call, call_count;

  /* The newest call while a work item has it, or it waits for a region to be unused. Nothing is
   * read then.
   */
  server_local_call *busy_call;
  Fp8d__V1__Request *request; /* its request, unless that was a batch or refused */
  bool waits_for_region, still_runs;
  server_work work;

  int fds[SERVER_HELD_FDS], fd_count; /* received, for requests that are still to come */
  uint64_t frame_budget;              /* taken for a large frame */
  uint8_t *reply;                     /* what is still to write of the oldest call's answer */
  size_t reply_left;
  uint64_t reading_since, writing_since; /* the loop's time when a message began to stall, or 0 */
  proto_frames frames;
};

/* Starts the next request. Returns false if none has arrived whole. It may set `fault`. */
bool server_calls_take_next(server_connection *connection);
/* Starts a change of regions, once no earlier batch or kernel uses the region that it releases. It
 * may set `waits_for_stream`. */
void server_calls_change_regions(server_connection *connection);
void server_calls_cancel(server_connection *connection);

/* These are about the oldest call. Its answer is packed as `reply`, unless memory runs out. */
bool server_calls_can_answer(server_connection *connection);
bool server_calls_answer(server_connection *connection);
void server_calls_retire(server_connection *connection);
