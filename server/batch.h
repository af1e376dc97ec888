/* One batch's way through the daemon, the same on every transport:
 *
 *   server_batch_new, server_batch_unpack, server_batch_admit, write the streamed bytes to
 * `inputs`, server_batch_submit, server_batch_result, read `outputs`, server_batch_free
 *
 * A step that fails leaves its error in job.error, so server_batch_result may follow any of them.
 * One thread at a time uses a batch, and it may be any thread. */
#pragma once

#include <stdatomic.h>

#include "server/plans.h"

/* Unpacking, admitting and submitting a message larger than this is too slow for a thread that
 * serves other clients: give it to a work item. */
#define SERVER_QUICK_MESSAGE ((size_t)64 << 10)

typedef struct server_batch {
  server_session *session;
  fp8_arena arena;              /* the transport may use it too */
  proto_cursor inputs, outputs; /* after server_batch_admit; the inline data is already in */
  engine_job job;               /* job.error is the result so far */

  /* The transport's. `done` is called from any thread, and must not block. */
  void (*done)(struct server_batch *batch);
  void *context;
  /* As in proto_decoder, with the batch as the context. */
  fp8d_status (*region)(void *batch, uint32_t number, proto_mapping *mapping, fp8d_error *error);

  server_plans *plans; /* of its link; NULL where there is none */

  uint64_t id;                      /* the client's, after server_batch_admit, like the next two */
  const server_region_use *regions; /* that it uses */
  server_plan *plan;                /* that it runs, or NULL */

  /* The rest is private. */
  bool keeps_plan, is_streamed;
  uint64_t unpaid; /* bytes at the image's end that are neither touched nor charged yet */
  uint64_t run;    /* for the result's mark, or 0 */
  Fp8d__V1__Mark mark;
  const fp8d_error *loss; /* its result, if it only frees its lease's names in place of running */
  char *image;            /* of the batch's memory */
  size_t image_size;
  proto_decoded decoded;
  fp8_batch_summary summary;
  uint64_t taken, planned; /* bytes of the budget: for the request, and for its plan */
  uint64_t received, sent; /* bytes of tensors in messages */
  size_t block_size;       /* if the image is a block of the pool */
  atomic_int stage;
  struct server_batch *next;
} server_batch;

/* Reuses an earlier batch's memory, so the steady state allocates nothing. NULL without memory. */
server_batch *server_batch_new(server_session *session);
/* Not between server_batch_submit and the batch's end. It counts the request. */
void server_batch_free(server_batch *batch);

/* proto_message_unpack within the limits, of a Batch or a Request. `bytes` may go afterwards. */
fp8d_status server_batch_unpack(server_batch *batch, const ProtobufCMessageDescriptor *type,
                                const void *bytes, size_t size, void *message_pointer);

/* Decodes and checks the batch, and provides its memory. The job may then be another than the
 * client sent, if `loss` is set. */
fp8d_status server_batch_admit(server_batch *batch, const Fp8d__V1__Batch *message);

/* Before that many more streamed bytes are written to `inputs`: charges the memory that they fill.
 * What a batch only announces is not held for it. */
fp8d_status server_batch_pay_for_input(server_batch *batch, uint64_t bytes);

/* Hands the batch to the engine once inputs.left is 0; job.deadline_ns may be lowered before.
 * Returns true if it has already ended, and then `done` is not called. So a later batch may end
 * here while `done` of an earlier one is still on its way: answer from a queue. */
bool server_batch_submit(server_batch *batch);

/* Stops a submitted batch unless it has begun to change state. Harmless at any other time.
 * Returns true if it was still waiting behind another, and so will never run. */
bool server_batch_cancel(server_batch *batch);

/* Fills in all but `data` and `streamed`, which the transport sets from `outputs`. After a failure
 * outputs.left is 0. The result points into the batch. */
void server_batch_result(server_batch *batch, proto_result *result);
