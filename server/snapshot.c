#include "server/snapshot.h"

#include <ctype.h>
#include <dirent.h>
#include <errno.h>
#include <fcntl.h>
#include <limits.h>
#include <pthread.h>
#include <stdlib.h>
#include <sys/file.h>
#include <unistd.h>

#include "files/store/store.h"
#include "server/io_error.h"
#include "server/log.h"

#define TENANT_KEY "fp8d.tenant"
#define PREFIX "tenant-"
#define SUFFIX ".safetensors"

/* The files that this process has loaded or written. Any other, such as a backup that an operator
 * has put there since, is never removed or replaced. */
static struct {
  pthread_mutex_t lock;
  json_t *stamps; /* from a path to its stamp_of */
} own = {PTHREAD_MUTEX_INITIALIZER};

/* A new string that changes when the file does; NULL if there is none, or memory ran out. */
static json_t *stamp_of(const char *path) {
  struct stat about;
  if (stat(path, &about) != 0) return NULL;
  return json_sprintf("%llu %lld %lld.%ld", (unsigned long long)about.st_ino,
                      (long long)about.st_size, (long long)about.st_mtim.tv_sec,
                      about.st_mtim.tv_nsec);
}

static fp8d_status note_own(const char *path, fp8d_error *error) {
  pthread_mutex_lock(&own.lock);
  if (!own.stamps) own.stamps = json_object();
  const bool noted = json_object_set_new_nocheck(own.stamps, path, stamp_of(path)) == 0;
  pthread_mutex_unlock(&own.lock);
  return noted ? FP8D_OK : fp8_fail_memory(error);
}

static bool is_own(const char *path) {
  json_t *stamp = stamp_of(path);
  pthread_mutex_lock(&own.lock);
  const bool is_same = json_equal(stamp, json_object_get(own.stamps, path));
  pthread_mutex_unlock(&own.lock);
  json_decref(stamp);
  return is_same;
}

/* Gives a foreign file at `path` another name, which no start loads. */
static fp8d_status keep_foreign(const char *path, fp8d_error *error) {
  struct stat about;
  if (stat(path, &about) != 0 || is_own(path)) return FP8D_OK;
  char kept[PATH_MAX + 64];
  snprintf(kept, sizeof kept, "%s.kept-%lld-%llu", path, (long long)time(NULL),
           (unsigned long long)about.st_ino);
  if (rename(path, kept) != 0) return server_fail_on(kept, error);
  SERVER_LOG(WARNING, "snapshot_set_aside", "path", kept);
  return FP8D_OK;
}

fp8d_status server_snapshots_lock(const char *directory, int *lock, fp8d_error *error) {
  if (mkdir(directory, 0700) != 0 && errno != EEXIST) return server_fail_on(directory, error);
  if (access(directory, W_OK) != 0) return server_fail_on(directory, error);
  *lock = open(directory, O_RDONLY | O_DIRECTORY | O_CLOEXEC);
  if (*lock < 0) return server_fail_on(directory, error);
  if (flock(*lock, LOCK_EX | LOCK_NB) == 0) return FP8D_OK;
  close(*lock);
  return fp8_fail(error, FP8D_EXISTS, "%s: another daemon keeps its state here", directory);
}

/* The file names its tenant inside. Its own name only has to be readable and to differ. */
static void path_of(char path[PATH_MAX], const char *directory, const char *tenant) {
  char readable[48];
  snprintf(readable, sizeof readable, "%s", tenant);
  for (char *c = readable; *c; c++)
    if (!isalnum((unsigned char)*c)) *c = '_';
  unsigned long long hash = 0xCBF29CE484222325ULL; /* FNV-1a */
  for (const char *c = tenant; *c; c++) hash = (hash ^ (unsigned char)*c) * 0x100000001B3ULL;
  snprintf(path, PATH_MAX, "%s/" PREFIX "%s-%016llx" SUFFIX, directory, readable, hash);
}

static fp8d_status run_on_link(void *link, const fp8d_op *ops, size_t count, char **report,
                               fp8d_error *error) {
  engine_job job = {.ops = ops, .count = count};
  if (engine_job_run(link, &job) != FP8D_OK) *error = job.error;
  if (report)
    *report = job.report;
  else
    free(job.report);
  return job.error.status;
}

fp8d_status server_snapshot_write(engine_instance *engine, const char *directory,
                                  const char *tenant, fp8d_error *error) {
  char path[PATH_MAX];
  path_of(path, directory, tenant);
  engine_link *link;
  FP8_TRY(engine_link_open(engine, tenant, &link, error));
  json_t *metadata = json_pack("{ss}", TENANT_KEY, tenant);
  fp8d_status status = metadata ? keep_foreign(path, error) : fp8_fail_memory(error);
  if (!status)
    status = store_save(&(store_runner){run_on_link, link}, path, NULL, 0, metadata, error);
  if (!status) status = note_own(path, error);
  json_decref(metadata);
  engine_link_close(link);
  if (status)
    SERVER_LOG(ERROR, "snapshot_failed", "tenant", tenant, "reason", error->message);
  else
    SERVER_LOG(INFO, "snapshot_written", "tenant", tenant, "path", path);
  return status;
}

static int is_snapshot(const struct dirent *entry) {
  const char *suffix = strrchr(entry->d_name, '.');
  return strncmp(entry->d_name, PREFIX, strlen(PREFIX)) == 0 && suffix && !strcmp(suffix, SUFFIX);
}

static fp8d_status for_each_file(const char *directory,
                                 fp8d_status (*visit)(void *, const char *, fp8d_error *),
                                 void *context, fp8d_error *error) {
  struct dirent **entries;
  const int count = scandir(directory, &entries, is_snapshot, alphasort);
  if (count < 0) return server_fail_on(directory, error);
  fp8d_status status = FP8D_OK;
  for (int i = 0; i < count; i++) {
    char path[PATH_MAX];
    snprintf(path, sizeof path, "%s/%s", directory, entries[i]->d_name);
    if (!status) status = visit(context, path, error);
    free(entries[i]);
  }
  free(entries);
  return status;
}

static fp8d_status restore_file(void *engine, const char *path, fp8d_error *error) {
  file_reader *file;
  FP8_TRY(file_open(path, NULL, &file, error));
  const char *tenant = file_meta(file, TENANT_KEY);
  engine_link *link;
  fp8d_status status = tenant ? engine_link_open(engine, tenant, &link, error)
                              : fp8_fail(error, FP8D_BAD_FILE, "%s: it names no tenant", path);
  if (!status) {
    status = store_load(&(store_runner){run_on_link, link}, file, error);
    engine_link_close(link);
  }
  if (!status) status = note_own(path, error);
  if (!status) SERVER_LOG(INFO, "snapshot_restored", "tenant", tenant, "path", path);
  file_close(file);
  return status;
}

fp8d_status server_snapshots_restore(engine_instance *engine, const char *directory,
                                     fp8d_error *error) {
  if (for_each_file(directory, restore_file, engine, error) == FP8D_OK) return FP8D_OK;
  fp8_error_prefix(error, "cannot restore the state");
  return error->status = FP8D_BAD_FILE;
}

static fp8d_status remove_unless_written(void *written, const char *path, fp8d_error *error) {
  const bool keep = json_object_get(written, strrchr(path, '/')) || !is_own(path);
  return keep || unlink(path) == 0 ? FP8D_OK : server_fail_on(path, error);
}

fp8d_status server_snapshots_write_all(engine_instance *engine, const char *directory,
                                       fp8d_error *error) {
  json_t *tenants = engine_tenants(engine);
  json_t *written = json_object();
  fp8d_status status = tenants && written ? FP8D_OK : fp8_fail_memory(error);
  for (size_t i = 0; i < json_array_size(tenants); i++) {
    const char *tenant = json_string_value(json_array_get(tenants, i));
    char path[PATH_MAX];
    path_of(path, directory, tenant);
    if (server_snapshot_write(engine, directory, tenant, error) != FP8D_OK) status = error->status;
    if (json_object_set_new(written, strrchr(path, '/'), json_true()))
      status = fp8_fail_memory(error);
  }
  if (!status) status = for_each_file(directory, remove_unless_written, written, error);
  json_decref(written);
  json_decref(tenants);
  return status;
}
