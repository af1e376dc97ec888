/* One batch on a gRPC call, from its first message until its memory is free. */
#pragma once

#include "server/batch.h"
#include "server/grpc/rpc.h"

typedef enum server_stage {
  SERVER_UNPACKING,
  SERVER_FILLING, /* it waits for chunks */
  SERVER_RUNNING,
  SERVER_ENDED,    /* its result is due */
  SERVER_DRAINING, /* its output chunks are due */
  SERVER_ANSWERED
} server_stage;

typedef struct server_request {
  struct server_request *next;
  server_stage stage;
  bool cancel_due;       /* stop it at the next advance, unless it has begun to change state */
  bool tells_withdrawal; /* the client has cancelled it by its id */
  bool withdrawal_due;   /* and is now to hear that it will not run */
  rpc_loans loans;
  server_tag wake, end; /* pending while a work item, or the engine, has the batch */

  /* A work item may use all of these. */
  server_batch *batch;
  grpc_byte_buffer *message;
  bool unary, in_engine;
  bool slow;     /* its message is too long for the gRPC thread */
  uint64_t owed; /* the bytes still to come in chunks, even if it was refused */
  bool unread;   /* it was refused before `owed` was known */
  server_work work;
} server_request;

/* Takes a Request of a link that has `plans`, or else the Batch of a unary call. NULL if memory
 * runs out. */
server_request *server_request_begin(server_rpc *rpc, server_session *session, server_plans *plans,
                                     grpc_byte_buffer *message);

/* Moves it on as far as it can go without the client, at most to SERVER_ENDED. */
void server_request_advance(server_request *request);

/* Frees a request that has ended, unless gRPC still holds some of its memory. */
bool server_request_try_free(server_request *request);
