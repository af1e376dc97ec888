#include "server/snapshot.h"

#include <errno.h>
#include <inttypes.h>
#include <stdlib.h>
#include <time.h>
#include <unistd.h>

#include "files/store/store.h"
#include "server/io_error.h"
#include "server/log.h"

#define TENANT_KEY "fp8d.tenant"
#define MARKS_KEY "fp8d.marks"
#define TIME_KEY "fp8d.time"

/* A client that has been idle through more restarts than this is told that its changes are lost. */
enum { MOST_MARKS = 1024, WAIT_MS = 1000 };

typedef struct runner {
  engine_link *link;
  uint64_t lease;
  server_leases *leases; /* that a load has met */
  int64_t due_ns;
} runner;

/* The job queues with the tenant's others. One that its caller attends could wait for ever. */
static fp8d_status run_on_link(void *context, const fp8d_op *ops, size_t count, char **report,
                               fp8d_error *error) {
  const runner *self = context;
  if (self->lease && !server_leases_find(self->leases, self->lease) &&
      !server_leases_add(self->leases, self->lease, self->due_ns))
    return fp8_fail_memory(error);
  engine_job job = {.ops = ops, .count = count, .lease = self->lease};
  engine_job_submit(self->link, &job);
  while (!engine_job_wait(self->link, &job, WAIT_MS)) continue;
  if (job.error.status) *error = job.error;
  if (report)
    *report = job.report;
  else
    free(job.report);
  return job.error.status;
}

static void use_lease(void *context, uint64_t lease) { ((runner *)context)->lease = lease; }

static fp8d_status load(engine_instance *engine, const file_reader *file, int64_t due_ns,
                        server_restored *restored, fp8d_error *error) {
  server_snapshot *snapshot = &restored->snapshot;
  const char *marks = file_meta(file, MARKS_KEY), *time = file_meta(file, TIME_KEY);
  snapshot->identity = file->identity;
  snapshot->time = time ? strtoll(time, NULL, 10) : file->identity.st_mtime;
  FP8_TRY(engine_link_open(engine, restored->tenant, &restored->link, error));
  runner on = {restored->link, .leases = &restored->leases, .due_ns = due_ns};
  if (store_load(&(store_runner){run_on_link, &on, use_lease}, file, error) != FP8D_OK) {
    engine_link_close(restored->link);
    server_leases_clear(&restored->leases);
    return error->status;
  }
  snapshot->marks = marks ? json_loads(marks, 0, NULL) : NULL;
  snapshot->changes = engine_link_changes(restored->link);
  return FP8D_OK;
}

static fp8d_status restore(const server_state_dir *directory, engine_instance *engine,
                           const file_reader *file, int64_t due_ns, server_restored *restored,
                           fp8d_error *error) {
  const char *tenant = file_meta(file, TENANT_KEY);
  if (!tenant)
    return fp8_fail(error, FP8D_BAD_FILE,
                    "%s: it is no daemon's snapshot; a file of `fp8 save` is for `fp8 load`",
                    file->path);
  char own[PATH_MAX];
  server_state_dir_path(directory, tenant, own);
  const bool is_misnamed = strcmp(own, file->path) != 0;
  if (is_misnamed && access(own, F_OK) == 0)
    return fp8_fail(error, FP8D_EXISTS, "%s: it is a snapshot of %s, who has another: %s",
                    file->path, tenant, own);
  restored->tenant = strdup(tenant);
  if (!restored->tenant) return fp8_fail_memory(error);
  FP8_TRY(load(engine, file, due_ns, restored, error));
  if (is_misnamed && rename(file->path, own) == 0)
    SERVER_LOG(WARNING, "snapshot_renamed", "from", file->path, "to", own);
  return FP8D_OK;
}

fp8d_status server_snapshot_restore(const server_state_dir *directory, engine_instance *engine,
                                    const char *path, int64_t due_ns, server_restored *restored,
                                    fp8d_error *error) {
  *restored = (server_restored){0};
  file_reader *file;
  FP8_TRY(file_open(path, NULL, &file, error));
  const fp8d_status status = restore(directory, engine, file, due_ns, restored, error);
  file_close(file);
  return status;
}

static bool is_same_file(const struct stat *a, const struct stat *b) {
  return a->st_ino == b->st_ino && a->st_size == b->st_size && a->st_mtime == b->st_mtime &&
         a->st_mtim.tv_nsec == b->st_mtim.tv_nsec;
}

bool server_snapshot_is_gone(const server_state_dir *directory, const char *tenant,
                             const server_snapshot *snapshot) {
  char path[PATH_MAX];
  server_state_dir_path(directory, tenant, path);
  struct stat now;
  return snapshot->time && (stat(path, &now) != 0 || !is_same_file(&now, &snapshot->identity));
}

/* A foreign file at `path`, such as a backup that an operator has put there, gets a name that no
 * start loads. */
static fp8d_status keep_foreign(const char *path, const server_snapshot *own, fp8d_error *error) {
  struct stat about;
  if (stat(path, &about) != 0 || is_same_file(&about, &own->identity)) return FP8D_OK;
  char kept[PATH_MAX + 64];
  snprintf(kept, sizeof kept, "%s.kept-%lld-%llu", path, (long long)time(NULL),
           (unsigned long long)about.st_ino);
  if (rename(path, kept) != 0) return server_fail_on(kept, error);
  SERVER_LOG(WARNING, "snapshot_set_aside", "path", kept);
  return FP8D_OK;
}

typedef struct run_key {
  char text[17];
} run_key;

static run_key key_of(uint64_t run) {
  run_key key;
  snprintf(key.text, sizeof key.text, "%016" PRIx64, run);
  return key;
}

bool server_snapshot_holds(const server_snapshot *snapshot, uint64_t run, uint64_t change) {
  const json_t *last = json_object_get(snapshot->marks, key_of(run).text);
  return last && change <= (uint64_t)json_integer_value(last);
}

static json_t *metadata_of(const char *tenant, uint64_t run, const server_snapshot *snapshot) {
  json_t *marks = snapshot->marks ? json_deep_copy(snapshot->marks) : json_object();
  if (json_object_size(marks) >= MOST_MARKS)
    json_object_del(marks, json_object_iter_key(json_object_iter(marks)));
  const bool is_whole =
      json_object_set_new(marks, key_of(run).text, json_integer(snapshot->changes.last)) == 0;
  char *text = is_whole ? json_dumps(marks, JSON_COMPACT) : NULL;
  json_t *metadata = json_pack("{ss ss so}", TENANT_KEY, tenant, MARKS_KEY, text, TIME_KEY,
                               json_sprintf("%" PRId64, snapshot->time));
  free(text);
  json_decref(marks);
  return metadata;
}

/* The marks are of the very moment that is saved, so the pause begins before they are read. */
static fp8d_status write_file(runner *on, const char *path, const char *tenant, uint64_t run,
                              server_snapshot *snapshot, fp8d_error *error) {
  FP8_TRY(run_on_link(on, &FP8D_OP(FP8D_OP_PAUSE), 1, NULL, error));
  snapshot->time = time(NULL);
  snapshot->changes = engine_link_changes(on->link);
  if (snapshot->changes.is_torn)
    return fp8_fail(error, FP8D_UNAVAILABLE,
                    "a batch that changed its state ran past --max-stall-ms and was broken off, so "
                    "its last snapshot stands");
  FP8_TRY(keep_foreign(path, snapshot, error));
  json_t *metadata = metadata_of(tenant, run, snapshot);
  if (!metadata) return fp8_fail_memory(error);
  const fp8d_status status =
      store_save(&(store_runner){run_on_link, on}, path, NULL, 0, metadata, error);
  json_decref(metadata);
  if (!status) stat(path, &snapshot->identity);
  return status;
}

fp8d_status server_snapshot_write(const server_state_dir *directory, engine_instance *engine,
                                  const char *tenant, uint64_t run, server_snapshot *snapshot,
                                  fp8d_error *error) {
  char path[PATH_MAX];
  server_state_dir_path(directory, tenant, path);
  runner on = {0};
  server_snapshot next = *snapshot;
  fp8d_status status = engine_link_open(engine, tenant, &on.link, error);
  if (!status) status = write_file(&on, path, tenant, run, &next, error);
  if (on.link) engine_link_close(on.link);
  if (status) {
    SERVER_LOG(ERROR, "snapshot_failed", "tenant", tenant, "reason", error->message);
    return status;
  }
  SERVER_LOG(INFO, "snapshot_written", "tenant", tenant, "path", path);
  *snapshot = next;
  return FP8D_OK;
}
