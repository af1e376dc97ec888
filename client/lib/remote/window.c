#include "client/lib/remote/window.h"

void client_batch_take_result(client_batch *batch, const Fp8d__V1__Result *result) {
  batch->ran_on = result->on_gpu ? FP8D_DEVICE : FP8D_HOST;
  if (result->mark) batch->mark = (client_mark){result->mark->run, result->mark->change};
  proto_decode_result(result, &batch->report, &batch->error);
}

void client_window_withdraw(client_window *window, uint64_t id) {
  for (size_t number = window->answered; number < window->sent; number++) {
    client_batch *batch = client_batch_at(window, number);
    if (batch->message.id == id && batch->stop && !batch->is_piece) batch->is_withdrawn = true;
  }
}

bool client_window_next_cancel(client_window *window, proto_cancel *cancel) {
  /* The newest first, so that none starts in the place of one that was just cancelled. */
  for (size_t number = window->sent; number-- > window->answered;) {
    client_batch *batch = client_batch_at(window, number);
    if (!batch->is_cancel_due) continue;
    batch->is_cancel_due = false;
    proto_cancel_init(cancel, batch->message.id);
    return true;
  }
  return false;
}

void client_window_fail(client_window *window, const fp8d_error *cause) {
  for (; window->answered < window->queued; window->answered++) {
    client_batch *batch = client_batch_at(window, window->answered);
    const bool has_begun = batch->error.outcome == FP8D_OUTCOME_UNKNOWN;
    const bool is_others_stop =
        !batch->stop && (cause->status == FP8D_DEADLINE || cause->status == FP8D_CANCELLED);
    batch->error = *cause;
    if (is_others_stop)
      fp8_error_set(&batch->error, FP8D_UNAVAILABLE, "the link was closed to stop an earlier call");
    batch->error.outcome = window->answered < window->sent ? cause->outcome : FP8D_NOT_RUN;
    if (has_begun) batch->error.outcome = FP8D_OUTCOME_UNKNOWN;
  }
  window->sent = window->queued;
}
