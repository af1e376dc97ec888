/* One client of the local socket. All of it runs on the loop's thread, but for its chores.
 *
 * connection.c moves bytes and owns the lifetime; calls.c acts on the requests. */
#pragma once

#include "proto/frames.h"
#include "server/batch.h"
#include "server/regions.h"

/* The unanswered requests after which a connection is not read. */
#define FP8_CALL_DEPTH 16
/* Reads end at a descriptor, so only the request being read and the next can each have one. */
#define FP8_HELD_FDS 3

typedef struct fp8_connection fp8_connection;

typedef struct fp8_local_call {
  fp8_connection *connection;
  fp8_batch *batch; /* the arena and the result of any request */
  uint32_t region;  /* that it added */
  bool ended;
  fp8_chore on_end;
} fp8_local_call;

typedef struct fp8_connections {
  fp8_connection *first;
  bool draining;
} fp8_connections;

struct fp8_connection {
  fp8_connections *list;
  fp8_connection *next, **place;
  fp8_session session;
  fp8_regions regions;
  int fd, watched;
  uv_poll_t poll;
  bool closing;

  fp8_local_call calls[FP8_CALL_DEPTH]; /* a ring */
  unsigned first_call, call_count;

  /* The newest call while a chore has it, or it waits to be the only one. Nothing is read then. */
  fp8_local_call *busy_call;
  Fp8d__V1__Request *request; /* its request, unless that was a batch or refused */
  bool waits_for_turn, still_runs;
  fp8_chore chore;

  int fds[FP8_HELD_FDS], fd_count; /* received, for requests that are still to come */
  uint64_t frame_budget;           /* taken for a large frame */
  uint8_t *reply;                  /* what is still to write of the oldest call's answer */
  size_t reply_left;
  uint64_t reading_since, writing_since; /* the loop's time when a message began to stall, or 0 */
  fp8_frames frames;
};

/* Greets or refuses the peer. It owns `fd` from here on. */
void fp8_connection_open(fp8_connections *list, fp8_service *service, uv_loop_t *loop, int fd);

/* Does all that can be done now. The connection may be gone once the loop runs on. */
void fp8_connection_advance(fp8_connection *connection);

/* Cancels its work, and closes it once nothing can touch the client's memory any more. */
void fp8_connection_drop(fp8_connection *connection, const char *reason);

/* Drops it if a message has been on its way for longer than the limit. */
void fp8_connection_check_stall(fp8_connection *connection);

/* Starts the next request. Returns false if none has arrived whole. */
bool fp8_calls_take_next(fp8_connection *connection);
/* Starts a request that waited for the earlier ones. */
void fp8_calls_take_turn(fp8_connection *connection);
void fp8_calls_cancel(fp8_connection *connection);

/* These are about the oldest call. Its answer is packed as `reply`, unless memory runs out. */
bool fp8_calls_can_answer(fp8_connection *connection);
bool fp8_calls_answer(fp8_connection *connection);
void fp8_calls_retire(fp8_connection *connection);
