/* The ledger's life, and its check of each batch. */
#include <errno.h>
#include <inttypes.h>
#include <stdlib.h>
#include <unistd.h>

#include "core/clock.h"
#include "server/ledger_internal.h"

enum { SETTLE_POLL_US = 2000 };

static fp8d_status begin_run(server_ledger *ledger, fp8d_error *error) {
  if (!ledger->lockouts) return fp8_fail_memory(error);
  while (!ledger->run)
    if (getentropy(&ledger->run, sizeof ledger->run) != 0)
      return fp8_fail(error, FP8D_IO, "the system gives no random numbers: %s", strerror(errno));
  return ledger->options->state_dir ? server_ledger_restore(ledger, error) : FP8D_OK;
}

fp8d_status server_ledger_open(const server_options *options, engine_instance *engine,
                               server_ledger **ledger, fp8d_error *error) {
  server_ledger *opened = malloc(sizeof *opened);
  if (!opened) return fp8_fail_memory(error);
  *opened = (server_ledger){options, engine, .lockouts = json_object(),
                            .lock = PTHREAD_MUTEX_INITIALIZER};
  const fp8d_status status = begin_run(opened, error);
  /* A start that fails loses nothing, and does not hide that the last stop did. */
  opened->is_all_saved = !opened->directory.was_left_unclean;
  if (status)
    server_ledger_close(opened);
  else
    *ledger = opened;
  return status;
}

/* Returns whether a job of the ledger's runs. */
static bool tick(server_ledger *ledger, bool may_save) {
  bool is_busy = false;
  pthread_mutex_lock(&ledger->lock);
  for (server_record *record = ledger->first; record; record = record->next) {
    is_busy |= server_leases_sweep(&record->leases, ledger->engine, record->tenant);
    is_busy |= server_record_tick(ledger, record, may_save);
  }
  pthread_mutex_unlock(&ledger->lock);
  return is_busy;
}

void server_ledger_tick(server_ledger *ledger, bool may_save) { tick(ledger, may_save); }

static void settle(server_ledger *ledger) {
  while (tick(ledger, false)) usleep(SETTLE_POLL_US);
}

fp8d_status server_ledger_save_all(server_ledger *ledger, fp8d_error *error) {
  settle(ledger);
  fp8d_status status = FP8D_OK;
  for (server_record *record = ledger->first; ledger->directory.path && record;
       record = record->next) {
    if (!server_record_needs_saving(ledger, record) ||
        server_ledger_save(ledger, record->tenant, error) == FP8D_OK)
      continue;
    fp8_error_prefix(error, "cannot save the state of %s", record->tenant);
    status = error->status = FP8D_IO;
  }
  ledger->is_all_saved = status == FP8D_OK;
  return status;
}

void server_ledger_close(server_ledger *ledger) {
  settle(ledger);
  for (server_record *record = ledger->first; ledger->directory.path && record;
       record = record->next)
    if (engine_link_changes(record->link).last_lasting > record->snapshot.changes.last &&
        !record->lockout)
      ledger->is_all_saved = false;
  if (ledger->directory.path) server_state_dir_close(&ledger->directory, ledger->is_all_saved);
  server_records_free(ledger);
  json_decref(ledger->lockouts);
  pthread_mutex_destroy(&ledger->lock);
  free(ledger);
}

static void let_go_of_lease(const server_ledger *ledger, server_standing *standing) {
  server_lease *lease = standing->lease;
  if (!lease) return;
  lease->holders--;
  lease->due_ns = fp8_now_ns() + ledger->options->lease_seconds * SERVER_SECOND_NS;
  standing->lease = NULL;
}

void server_ledger_leave(server_ledger *ledger, server_standing *standing) {
  if (!standing->lease) return;
  pthread_mutex_lock(&ledger->lock);
  let_go_of_lease(ledger, standing);
  pthread_mutex_unlock(&ledger->lock);
}

/* A lease is entered only once a batch makes names with it. */
static fp8d_status hold_lease(const server_ledger *ledger, server_standing *standing, uint64_t id,
                              bool makes_names, fp8d_error *error) {
  if (!id || (standing->lease && standing->lease->id == id)) return FP8D_OK;
  server_leases *leases = &standing->record->leases;
  server_lease *lease = server_leases_find(leases, id);
  if (!lease && !makes_names) return FP8D_OK;
  if (!lease && leases->live >= SERVER_MAX_LEASES)
    return fp8_fail(error, FP8D_LIMIT, "past the limit of %d leases of a tenant",
                    SERVER_MAX_LEASES);
  if (!lease) lease = server_leases_add(leases, id, 0);
  if (!lease) return fp8_fail_memory(error);
  let_go_of_lease(ledger, standing);
  lease->holders++;
  lease->process = standing->process;
  standing->lease = lease;
  return FP8D_OK;
}

static fp8d_status fail_lost(const server_ledger *ledger, const server_record *record,
                             fp8d_error *error) {
  if (!record->restored_time)
    return fp8_fail(error, FP8D_STATE_LOST,
                    "this client's resident state is lost: the daemon has restarted, and had %s",
                    ledger->directory.path ? "no snapshot of it" : "no --state-dir");
  return fp8_fail(error, FP8D_STATE_LOST,
                  "changes that this client made are lost: the daemon has restarted from a "
                  "snapshot that lacks them, taken %" PRId64 " s ago. Leased names are freed, and "
                  "later calls see the older state",
                  time(NULL) - record->restored_time);
}

/* Whether the client's last acknowledged change is in the state, and so all earlier ones. */
static fp8d_status check_standing(const server_ledger *ledger, const server_standing *standing,
                                  const Fp8d__V1__Batch *message, fp8d_error *error) {
  const Fp8d__V1__Mark *mark = message->mark;
  const server_lease *lease = standing->lease;
  if (mark && mark->run != ledger->run &&
      !server_snapshot_holds(&standing->record->snapshot, mark->run, mark->change))
    return fail_lost(ledger, standing->record, error);
  if (!lease || lease->id != message->lease || !lease->has_run_out || lease->is_given_up)
    return FP8D_OK;
  return fp8_fail(error, FP8D_STATE_LOST,
                  "this client's leased names are freed: it had no link for longer than the "
                  "daemon's --lease-seconds");
}

static fp8d_status admit(server_ledger *ledger, server_standing *standing,
                         const Fp8d__V1__Batch *message, const fp8_batch_summary *summary,
                         uint64_t *run, fp8d_error *error) {
  const bool needs_state = summary->relies_on_state || summary->changes_state;
  if (needs_state && standing->record->lockout)
    return fp8_fail(error, FP8D_BAD_FILE,
                    "this tenant's state could not be restored, and is locked until the daemon "
                    "starts without that fault: %s",
                    standing->record->lockout);
  FP8_TRY(hold_lease(ledger, standing, message->lease, summary->leases, error));
  if (!needs_state) return FP8D_OK;
  if (standing->lease && proto_ends_lease(message)) standing->lease->is_given_up = true;
  fp8d_error loss;
  if (check_standing(ledger, standing, message, &loss) == FP8D_OK) {
    *run = ledger->run;
    server_lease *lease = standing->lease;
    if (lease && summary->leases) server_lease_revive(&standing->record->leases, lease);
    return FP8D_OK;
  }
  /* A batch that only frees is often sent by a destructor, which would swallow the news. */
  if (!summary->relies_on_state) return FP8D_OK;
  *error = loss;
  return loss.status;
}

fp8d_status server_ledger_admit(server_ledger *ledger, const char *tenant,
                                server_standing *standing, const Fp8d__V1__Batch *message,
                                const fp8_batch_summary *summary, uint64_t *run,
                                fp8d_error *error) {
  *run = 0;
  const bool brings_lease =
      message->lease && (!standing->lease || standing->lease->id != message->lease);
  if (!summary->relies_on_state && !summary->changes_state && !brings_lease) return FP8D_OK;
  pthread_mutex_lock(&ledger->lock);
  if (!standing->record) standing->record = server_record_of(ledger, tenant);
  const fp8d_status status = standing->record
                                 ? admit(ledger, standing, message, summary, run, error)
                                 : fp8_fail_memory(error);
  pthread_mutex_unlock(&ledger->lock);
  return status;
}
