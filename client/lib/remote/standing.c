#include "client/lib/remote/standing.h"

#include <errno.h>
#include <unistd.h>

fp8d_status client_standing_present(client_standing *standing, client_batch *batch,
                                    fp8d_error *error) {
  const fp8_batch_summary *summary = &batch->call->summary;
  while (summary->leases && !standing->lease)
    if (getentropy(&standing->lease, sizeof standing->lease) != 0)
      return fp8_fail(error, FP8D_IO, "the system gives no random numbers: %s", strerror(errno));
  /* Any batch renews the lease, so that a new link takes it over at once. */
  batch->message.lease = standing->lease;
  if (!summary->uses_state || !standing->mark.run) return FP8D_OK;
  Fp8d__V1__Mark *mark = batch->message.mark = fp8_arena_alloc(&batch->arena, 1, sizeof *mark);
  if (!mark) return fp8_fail_memory(error);
  *mark = (Fp8d__V1__Mark)FP8D__V1__MARK__INIT;
  mark->run = standing->mark.run;
  mark->change = standing->mark.change;
  return FP8D_OK;
}

void client_standing_follow(client_standing *standing, const client_batch *batch) {
  if (batch->mark.run) standing->mark = batch->mark;
  const bool is_lost = batch->error.status == FP8D_STATE_LOST;
  const bool has_ended = is_lost || (!batch->error.status && proto_ends_lease(&batch->message));
  if (has_ended && batch->message.lease == standing->lease) standing->lease = 0;
  if (!is_lost) return;
  /* The caller knows now. Batches that were sent before it did may fail alike, later. */
  const Fp8d__V1__Mark *sent = batch->message.mark;
  if (sent && sent->run == standing->mark.run && sent->change == standing->mark.change)
    standing->mark = (client_mark){0};
}
