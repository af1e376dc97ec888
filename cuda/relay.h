/* Stream order between a client and its daemon. For each ordered call:
 *
 *   the client's stream   earlier work, write `reached`             wait for the event, later work
 *   the daemon's stream        wait for `reached`, kernels, write `finished`, record the event
 *
 * The way back is an interprocess event. The way there is a counter in host memory that both have
 * pinned, because nothing can end a wait for an event whose process died before it got there. That
 * wait would stop every call of the daemon that waits for the whole GPU, such as cudaFree. A wait
 * for a counter ends when the daemon's host writes the counter. */
#pragma once

#include <stdatomic.h>

#include "cuda/gpu.h"

/* Each counter holds the number of the last call that has come that far. Numbers wrap around. */
typedef struct cuda_progress {
  _Atomic uint32_t reached, finished;
  _Atomic uint64_t is_abandoned; /* the daemon has stopped waiting, so results may be wrong */
} cuda_progress;

static inline bool cuda_counter_has_passed(uint32_t counter, uint32_t number) {
  return (int32_t)(counter - number) >= 0;
}

/* ---- The client's side ---- */

typedef struct cuda_sender cuda_sender;

/* Pins `page`, in which the counters lie. */
fp8d_status cuda_sender_open(int ordinal, void *page, size_t bytes, cuda_sender **sender,
                             fp8d_error *error);
/* Waits for the signals that are still queued, unless they are `stranded` and may never run. */
void cuda_sender_close(cuda_sender *sender, bool stranded);

/* Opens a daemon's event. It must be detached before that daemon is told to end the link. */
fp8d_status cuda_sender_attach(cuda_sender *sender, const uint8_t event[CUDA_HANDLE_BYTES],
                               fp8d_error *error);
void cuda_sender_detach(cuda_sender *sender);

/* FP8D_INVALID for a stream of another GPU, and FP8D_UNSUPPORTED for one that is being captured. */
fp8d_status cuda_sender_check(const cuda_sender *sender, void *stream, fp8d_error *error);
/* Has the stream write `reached`. Signals take effect in their order, on whichever streams. */
fp8d_status cuda_sender_signal(cuda_sender *sender, void *stream, cuda_progress *progress,
                               uint32_t number, fp8d_error *error);
/* Has the stream wait for all that the daemon has queued so far. */
fp8d_status cuda_sender_follow(const cuda_sender *sender, void *stream, fp8d_error *error);

/* ---- The daemon's side ---- */

typedef struct cuda_receiver cuda_receiver;

/* Makes a stream and an event. `progress` must be pinned for as long as the receiver is open. */
fp8d_status cuda_receiver_open(fp8_backend *gpu, cuda_progress *progress,
                               uint8_t event[CUDA_HANDLE_BYTES], cuda_receiver **receiver,
                               fp8d_error *error);
/* Once its stream is idle. A client must not wait for an event that was destroyed, so one that
 * `may_be_in_use` is left to the end of the process. */
void cuda_receiver_close(cuda_receiver *receiver, bool may_be_in_use);

cuda_queue cuda_receiver_queue(const cuda_receiver *receiver);
/* These two go before and after a call's kernels. */
fp8d_status cuda_receiver_await(const cuda_receiver *receiver, uint32_t number, fp8d_error *error);
fp8d_status cuda_receiver_finish(const cuda_receiver *receiver, uint32_t number, fp8d_error *error);
/* Whether all of its stream's work is complete. Never blocks. */
fp8d_status cuda_receiver_poll(const cuda_receiver *receiver, bool *is_idle, fp8d_error *error);
