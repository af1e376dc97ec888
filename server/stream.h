/* The CUDA stream on which one local link's ordered batches are queued: see cuda/relay.h.
 *
 * Such a batch is answered before its kernels run, and they may wait for the client for any time.
 * So nothing here waits. Whoever would take something from under them asks server_stream_is_idle
 * until it says yes. One thread at a time uses a stream. */
#pragma once

#include "cuda/relay.h"
#include "server/plans.h"

/* The most batches whose kernels are pending. */
#define SERVER_STREAM_DEPTH 128

/* A batch that has been answered. */
typedef struct server_mark {
  cuda_event *event; /* behind its kernels, if `is_recorded`; the next batch here reuses it */
  bool is_recorded;
  int64_t launches;
  uint32_t number;
  int64_t change;    /* to resident state, or 0 */
  server_plan *plan; /* that it holds, since freeing one waits for its kernels; or NULL */
} server_mark;

/* Zeroed, it is not open, and idle. */
typedef struct server_stream {
  server_service *service;
  engine_link *link;
  cuda_receiver *receiver;
  cuda_progress *progress;
  uint32_t region; /* that holds `progress` */

  /* The newest batch. */
  uint64_t number;
  int64_t launches;
  bool is_admitted, has_begun;

  bool has_stopped_waiting;

  /* How many batches have come this far; each count is at most the one before. */
  uint64_t marked, finished, retired;
  int64_t pending_launches;
  server_mark marks[SERVER_STREAM_DEPTH];
} server_stream;

/* `region` is the one that the request names. It may block. */
fp8d_status server_stream_open(server_stream *stream, server_service *service, engine_link *link,
                               const Fp8d__V1__OpenQueue *request, proto_mapping region,
                               uint8_t event[CUDA_HANDLE_BYTES], fp8d_error *error);
/* Once it is idle. */
void server_stream_close(server_stream *stream, bool is_client_connected);

/* Makes an admitted job an ordered one, or fails. After success, server_stream_end must follow. */
fp8d_status server_stream_admit(server_stream *stream, uint64_t number, engine_job *job);
/* As the job's `ready`: once there is room, it has the stream wait for the client's. */
bool server_stream_begin(server_stream *stream, engine_job *job);
/* Once the job is done. Returns whether the client's event is now behind its kernels. */
bool server_stream_end(server_stream *stream, engine_job *job, server_plan *plan);

bool server_stream_is_idle(server_stream *stream);
/* Lets the pending kernels run, whether or not the client's stream has come to them, and tells the
 * client so. Resident state that they write without their inputs is spoiled. */
void server_stream_stop_waiting(server_stream *stream);
