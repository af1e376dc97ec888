#include "client/lib/local/ordering.h"

#include <poll.h>

/* The daemon of an earlier connection may still write its counters, so the next gets other ones. */
enum { PAGE_BYTES = 4096, COUNTER_PAIRS = PAGE_BYTES / sizeof(cuda_progress) };

enum { POLL_NS = 50000, LOST_AFTER_MS = 1000 };

static fp8d_status open_sender(client_ordering *ordering, int ordinal, const client_call *call,
                               fp8d_error *error) {
  if (!ordering->page)
    FP8_TRY(client_local_memory_alloc_apart(ordering->memory, PAGE_BYTES, call,
                                            (void **)&ordering->page, error));
  if (ordering->sender && ordering->ordinal == ordinal) return FP8D_OK;
  client_ordering_close(ordering);
  ordering->ordinal = ordinal;
  return cuda_sender_open(ordinal, ordering->page, PAGE_BYTES, &ordering->sender, error);
}

static fp8d_status open_queue(client_ordering *ordering, const client_call *call,
                              fp8d_error *error) {
  client_local_link *link = ordering->memory->link;
  cuda_progress *progress = &ordering->page[ordering->connections++ % COUNTER_PAIRS];
  progress->reached = progress->finished = 0;
  progress->is_abandoned = false;
  const fp8d_tensor counters = fp8_vector(FP8D_U8, sizeof *progress, progress);
  Fp8d__V1__OpenQueue opening = FP8D__V1__OPEN_QUEUE__INIT;
  opening.region = client_local_memory_find(ordering->memory, &counters, &opening.offset);
  Fp8d__V1__Request request = FP8D__V1__REQUEST__INIT;
  request.body_case = FP8D__V1__REQUEST__BODY_OPEN_QUEUE;
  request.open_queue = &opening;
  const Fp8d__V1__Result *result;
  FP8_TRY(client_local_link_ask(link, &request, -1, call, &result, error));
  if (result->event.len != CUDA_HANDLE_BYTES) return client_local_link_fail_foreign(link, error);
  FP8_TRY(cuda_sender_attach(ordering->sender, result->event.data, error));
  ordering->progress = progress;
  return FP8D_OK;
}

fp8d_status client_ordering_open(client_ordering *ordering, int ordinal, const client_call *call,
                                 fp8d_error *error) {
  if (ordering->progress || ordering->is_refused || ordering->is_stranded) return FP8D_OK;
  fp8d_error failure;
  if (open_sender(ordering, ordinal, call, &failure) == FP8D_OK &&
      open_queue(ordering, call, &failure) == FP8D_OK)
    return FP8D_OK;
  ordering->is_refused = ordering->memory->link->fd >= 0;
  if (ordering->is_refused) return FP8D_OK;
  *error = failure;
  return failure.status;
}

fp8d_status client_ordering_signal(client_ordering *ordering, void *stream, uint64_t *number,
                                   fp8d_error *error) {
  if (!ordering->progress)
    return fp8_fail(error, FP8D_UNAVAILABLE,
                    "the daemon was replaced by one that cannot queue this call: make it again");
  *number = ++ordering->signalled;
  return cuda_sender_signal(ordering->sender, stream, ordering->progress, (uint32_t)*number, error);
}

fp8d_status client_ordering_follow(client_ordering *ordering, void *stream, fp8d_error *error) {
  ordering->queued = ordering->signalled;
  if (cuda_sender_follow(ordering->sender, stream, NULL) == FP8D_OK) return FP8D_OK;
  return client_ordering_settle(ordering, &(client_call){0}, error);
}

bool client_ordering_has_finished(const client_ordering *ordering, uint64_t number) {
  return !ordering->progress || number > ordering->queued ||
         cuda_counter_has_passed(ordering->progress->finished, (uint32_t)number);
}

static fp8d_status strand(client_ordering *ordering, fp8d_error *error) {
  client_local_link *link = ordering->memory->link;
  ordering->is_stranded = true;
  client_ordering_disconnect(ordering);
  client_local_link_close(link);
  fp8_error_set(error, FP8D_UNAVAILABLE,
                "the daemon at unix:%s went away with ordered calls unfinished, so their results "
                "are lost and their streams may never go on: restart this process",
                link->address.sun_path);
  error->outcome = FP8D_OUTCOME_UNKNOWN;
  return error->status;
}

/* A daemon closes its end only when its kernels have ended. If this side has closed the link, they
 * may still be running, and get a little longer. */
fp8d_status client_ordering_settle(client_ordering *ordering, const client_call *call,
                                   fp8d_error *error) {
  const client_local_link *link = ordering->memory->link;
  const struct timespec pause = fp8_timespec(POLL_NS);
  const int64_t latest_ns = fp8_now_ns() + LOST_AFTER_MS * 1000000LL;
  for (bool is_gone = false; !client_ordering_has_finished(ordering, ordering->queued);) {
    if (is_gone) return strand(ordering, error);
    FP8_TRY(client_call_check(call, error));
    const bool has_hung_up = ppoll(&(struct pollfd){link->fd}, 1, &pause, NULL) > 0;
    is_gone = link->fd >= 0 ? has_hung_up : fp8_now_ns() > latest_ns;
  }
  return ordering->progress && ordering->progress->is_abandoned ? strand(ordering, error) : FP8D_OK;
}

void client_ordering_disconnect(client_ordering *ordering) {
  if (ordering->sender) cuda_sender_detach(ordering->sender);
  ordering->progress = NULL;
  ordering->is_refused = false;
  ordering->signalled = ordering->queued = 0;
}

void client_ordering_close(client_ordering *ordering) {
  if (ordering->sender) cuda_sender_close(ordering->sender, ordering->is_stranded);
  ordering->sender = NULL;
}
