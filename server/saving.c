/* When the ledger's tenants are restored and saved, and how that has gone. */
#include <inttypes.h>
#include <stdlib.h>

#include "core/clock.h"
#include "server/ledger_internal.h"
#include "server/log.h"

/* A tenant's writers wait while it is saved, so a periodic save is followed by a rest that is this
 * many times as long. */
enum { REST_FACTOR = 9 };

/* After a clean stop, a client has no reason to call soon. */
enum { RESTORED_LEASE_FACTOR = 10 };

static fp8d_status lock_out(server_ledger *ledger, const char *path, const char *tenant,
                            const fp8d_error *why, fp8d_error *error) {
  SERVER_LOG(ERROR, "restore_failed", "path", path, "reason", why->message);
  ledger->bad_files++;
  char own[PATH_MAX];
  if (tenant) server_state_dir_path(&ledger->directory, tenant, own);
  if (json_object_set_new_nocheck(ledger->lockouts, path, json_string(why->message)) ||
      (tenant && json_object_set_new_nocheck(ledger->lockouts, own, json_string(why->message))))
    return fp8_fail_memory(error);
  return FP8D_OK;
}

static fp8d_status adopt(server_ledger *ledger, server_restored *restored, fp8d_error *error) {
  server_record *record = server_record_of(ledger, restored->tenant);
  engine_link_close(restored->link);
  if (!record) {
    server_leases_clear(&restored->leases);
    json_decref(restored->snapshot.marks);
    return fp8_fail_memory(error);
  }
  record->lockout = NULL;
  record->snapshot = restored->snapshot;
  record->leases = restored->leases;
  record->restored_time = record->snapshot.time;
  char age[24];
  snprintf(age, sizeof age, "%" PRId64, time(NULL) - record->restored_time);
  server_log_fields(ledger->directory.was_left_unclean ? SERVER_LOG_WARNING : SERVER_LOG_INFO,
                    "snapshot_restored",
                    (const char *const[]){"tenant", record->tenant, "age_seconds", age, NULL});
  return FP8D_OK;
}

static fp8d_status restore_file(void *context, const char *path, fp8d_error *error) {
  server_ledger *ledger = context;
  const int64_t lease_ns = ledger->options->lease_seconds * SERVER_SECOND_NS *
                           (ledger->directory.was_left_unclean ? 1 : RESTORED_LEASE_FACTOR);
  server_restored restored;
  fp8d_error why;
  const fp8d_status status =
      server_snapshot_restore(&ledger->directory, ledger->engine, path, fp8_now_ns() + lease_ns,
                              &restored, &why) == FP8D_OK
          ? adopt(ledger, &restored, error)
          : lock_out(ledger, path, restored.tenant, &why, error);
  free(restored.tenant);
  return status;
}

fp8d_status server_ledger_restore(server_ledger *ledger, fp8d_error *error) {
  FP8_TRY(server_state_dir_open(&ledger->directory, ledger->options->state_dir, error));
  if (ledger->directory.was_left_unclean)
    SERVER_LOG(WARNING, "unclean_stop", "reason",
               "the last daemon crashed or could not save; any change since a snapshot is lost");
  return server_state_dir_list(&ledger->directory, restore_file, ledger, error);
}

fp8d_status server_ledger_save(server_ledger *ledger, const char *tenant, fp8d_error *error) {
  pthread_mutex_lock(&ledger->lock);
  server_record *record = server_record_find(ledger, tenant); /* the batch was admitted */
  server_snapshot snapshot = record->snapshot;
  pthread_mutex_unlock(&ledger->lock);
  const int64_t begun_ns = fp8_now_ns();
  fp8d_error failure = {0};
  server_snapshot_write(&ledger->directory, ledger->engine, tenant, ledger->run, &snapshot,
                        &failure);
  const int64_t now_ns = fp8_now_ns();

  pthread_mutex_lock(&ledger->lock);
  record->snapshot = snapshot;
  record->failure = failure;
  record->rest_until_ns = now_ns + REST_FACTOR * (now_ns - begun_ns);
  if (failure.status) {
    ledger->failed_saves++;
    record->rest_until_ns += ledger->options->save_seconds * SERVER_SECOND_NS;
    *error = failure;
  } else {
    record->unsaved_since_ns = 0;
  }
  pthread_mutex_unlock(&ledger->lock);
  return failure.status;
}

/* Changes to leased names alone start no save: their client could not go on from an older state.
 * But once such a name is freed, a snapshot that holds it is replaced at once. After a crash it
 * would bring the name back, and take the memory that the client needs to recover. */
bool server_record_tick(const server_ledger *ledger, server_record *record, bool may_save) {
  static const fp8d_op SNAPSHOT = {sizeof SNAPSHOT, FP8D_OP_SNAPSHOT};
  if (record->is_saving) record->is_saving = !engine_job_wait(record->link, &record->saving, 0);
  if (!ledger->directory.path || record->is_saving || record->lockout) return record->is_saving;
  const int64_t now_ns = fp8_now_ns();
  const engine_changes now = engine_link_changes(record->link), saved = record->snapshot.changes;
  const bool is_urgent = saved.has_leased_names && now.last_leased_free > saved.last;
  if (!is_urgent && now.last_lasting <= saved.last) return false;
  if (!record->unsaved_since_ns) record->unsaved_since_ns = now_ns;
  const int64_t due_ns =
      record->unsaved_since_ns + ledger->options->save_seconds * SERVER_SECOND_NS;
  if (!may_save || (now_ns < due_ns && !is_urgent) || now_ns < record->rest_until_ns) return false;
  record->saving = (engine_job){&SNAPSHOT, 1};
  engine_job_submit(record->link, &record->saving);
  return record->is_saving = true;
}

bool server_record_needs_saving(const server_ledger *ledger, server_record *record) {
  return !record->lockout &&
         (engine_link_changes(record->link).last > record->snapshot.changes.last ||
          server_snapshot_is_gone(&ledger->directory, record->tenant, &record->snapshot));
}

static int64_t unsaved_seconds(const server_record *record) {
  return record->unsaved_since_ns ? (fp8_now_ns() - record->unsaved_since_ns) / SERVER_SECOND_NS
                                  : 0;
}

static json_t *age_of(int64_t moment) {
  return moment ? json_integer(time(NULL) - moment) : json_null();
}

json_t *server_ledger_status(server_ledger *ledger, const char *tenant) {
  if (!ledger->directory.path) return NULL;
  char path[PATH_MAX];
  server_state_dir_path(&ledger->directory, tenant, path);
  static const server_record none;
  pthread_mutex_lock(&ledger->lock);
  const server_record *found = server_record_find(ledger, tenant);
  const server_record *record = found ? found : &none;
  const char *lockout =
      found ? found->lockout : json_string_value(json_object_get(ledger->lockouts, path));
  /* clang-format off */
  json_t *status = json_pack("{sb si so so sI ss? ss?}",
      "unclean_stop", ledger->directory.was_left_unclean,
      "save_seconds", ledger->options->save_seconds,
      "restored_age_seconds", age_of(record->restored_time),
      "snapshot_age_seconds", age_of(record->snapshot.time),
      "unsaved_seconds", (json_int_t)unsaved_seconds(record),
      "save_failure", record->failure.status ? record->failure.message : NULL,
      "locked_out", lockout);
  /* clang-format on */
  pthread_mutex_unlock(&ledger->lock);
  return status;
}

server_ledger_counters server_ledger_read_counters(server_ledger *ledger) {
  pthread_mutex_lock(&ledger->lock);
  server_ledger_counters counters = {ledger->directory.was_left_unclean, 0, ledger->bad_files,
                                     ledger->failed_saves};
  for (const server_record *record = ledger->first; record; record = record->next)
    counters.unsaved_seconds = fp8_max(counters.unsaved_seconds, unsaved_seconds(record));
  pthread_mutex_unlock(&ledger->lock);
  return counters;
}
