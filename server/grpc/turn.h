/* One batch on a gRPC call, from its first message until its memory is free. */
#pragma once

#include "server/batch.h"
#include "server/grpc/rpc.h"

typedef enum fp8_stage {
  FP8_UNPACKING,
  FP8_FILLING, /* it waits for chunks */
  FP8_RUNNING,
  FP8_ENDED,    /* its result is due */
  FP8_DRAINING, /* its output chunks are due */
  FP8_ANSWERED
} fp8_stage;

typedef struct fp8_turn {
  struct fp8_turn *next;
  fp8_stage stage;
  bool cancel_due; /* stop it at the next advance, unless it has begun to change state */
  fp8_loans loans;
  fp8_tag wake, end; /* pending while a chore, or the engine, has the batch */

  /* A chore may use all of these. */
  fp8_batch *batch;
  grpc_byte_buffer *message;
  bool unary, in_engine;
  bool slow;     /* its message is too long for the gRPC thread */
  uint64_t owed; /* the bytes still to come in chunks, even if it was refused */
  bool unread;   /* it was refused before `owed` was known */
  fp8_chore chore;
} fp8_turn;

/* Takes a Batch if `unary`, else a Request. NULL if memory runs out. */
fp8_turn *fp8_turn_begin(fp8_rpc *rpc, fp8_session *session, grpc_byte_buffer *message, bool unary);

/* Moves it on as far as it can go without the client, at most to FP8_ENDED. */
void fp8_turn_advance(fp8_turn *turn);

/* Frees a turn that has ended, unless gRPC still holds some of its memory. */
bool fp8_turn_try_free(fp8_turn *turn);
