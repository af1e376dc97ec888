#include "server/state_dir.h"

#include <ctype.h>
#include <dirent.h>
#include <errno.h>
#include <fcntl.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/file.h>
#include <sys/stat.h>
#include <unistd.h>

#include "server/host.h"
#include "server/io_error.h"

#define PREFIX "tenant-"
#define SUFFIX ".safetensors"
#define RUNNING ".running" /* is there from a start until a stop that has saved all */

fp8d_status server_state_dir_open(server_state_dir *directory, const char *path,
                                  fp8d_error *error) {
  if (mkdir(path, 0700) != 0 && errno != EEXIST) return server_fail_on(path, error);
  FP8_TRY(server_host_check_private(path, error));
  if (access(path, W_OK) != 0) return server_fail_on(path, error);
  const int lock = open(path, O_RDONLY | O_DIRECTORY | O_CLOEXEC);
  if (lock < 0) return server_fail_on(path, error);
  if (flock(lock, LOCK_EX | LOCK_NB) != 0) {
    close(lock);
    return fp8_fail(error, FP8D_EXISTS, "%s: another daemon keeps its state here", path);
  }
  /* Clients learn of a loss from their marks, so a full disk need not stop the start. */
  const int running = openat(lock, RUNNING, O_WRONLY | O_CREAT | O_EXCL | O_CLOEXEC, 0600);
  *directory = (server_state_dir){path, lock, running < 0 && errno == EEXIST};
  if (running >= 0) close(running);
  fsync(lock);
  return FP8D_OK;
}

void server_state_dir_close(server_state_dir *directory, bool is_all_saved) {
  if (is_all_saved) unlinkat(directory->lock, RUNNING, 0);
  fsync(directory->lock);
  close(directory->lock);
}

static int is_snapshot(const struct dirent *entry) {
  const char *suffix = strrchr(entry->d_name, '.');
  return strncmp(entry->d_name, PREFIX, strlen(PREFIX)) == 0 && suffix && !strcmp(suffix, SUFFIX);
}

fp8d_status server_state_dir_list(const server_state_dir *directory,
                                  fp8d_status (*visit)(void *, const char *, fp8d_error *),
                                  void *context, fp8d_error *error) {
  struct dirent **entries;
  const int count = scandir(directory->path, &entries, is_snapshot, alphasort);
  if (count < 0) return server_fail_on(directory->path, error);
  fp8d_status status = FP8D_OK;
  for (int i = 0; i < count; i++) {
    char path[PATH_MAX];
    snprintf(path, sizeof path, "%s/%s", directory->path, entries[i]->d_name);
    if (!status) status = visit(context, path, error);
    free(entries[i]);
  }
  free(entries);
  return status;
}

/* The file names its tenant inside. Its own name only has to be readable and to differ. */
void server_state_dir_path(const server_state_dir *directory, const char *tenant,
                           char path[PATH_MAX]) {
  char readable[48];
  snprintf(readable, sizeof readable, "%s", tenant);
  for (char *c = readable; *c; c++)
    if (!isalnum((unsigned char)*c)) *c = '_';
  unsigned long long hash = 0xCBF29CE484222325ULL; /* FNV-1a */
  for (const char *c = tenant; *c; c++) hash = (hash ^ (unsigned char)*c) * 0x100000001B3ULL;
  snprintf(path, PATH_MAX, "%s/" PREFIX "%s-%016llx" SUFFIX, directory->path, readable, hash);
}
