#include "server/host.h"

#include <errno.h>
#include <grp.h>
#include <limits.h>
#include <poll.h>
#include <pwd.h>
#include <signal.h>
#include <stdio.h>
#include <stdlib.h>
#include <sys/stat.h>
#include <sys/syscall.h>
#include <unistd.h>

#include "core/inline.h"
#include "server/io_error.h"

/* The lowest number in the files `name` of the cgroup and of all above it. A container sees only
 * the top of that path, and a cgroup without a limit holds "max". */
static int64_t lowest_limit(const char *root, const char *hierarchy, const char *cgroup,
                            const char *name) {
  int64_t lowest = INT64_MAX;
  for (int length = (int)strlen(cgroup); length >= 0; length--) {
    if (cgroup[length] && cgroup[length] != '/') continue;
    char path[PATH_MAX], text[32];
    snprintf(path, sizeof path, "%s/sys/fs/cgroup%s%.*s/%s", root, hierarchy, length, cgroup, name);
    FILE *file = fopen(path, "re");
    if (!file) continue;
    const int64_t limit = fgets(text, sizeof text, file) ? strtoll(text, NULL, 10) : 0;
    if (limit > 0) lowest = fp8_min(lowest, limit);
    fclose(file);
  }
  return lowest;
}

static int64_t limit_of_v1(const char *root, const char *cgroup) {
  return lowest_limit(root, "/memory", cgroup, "memory.limit_in_bytes");
}

static int64_t limit_of_v2(const char *root, const char *cgroup) {
  return fp8_min(lowest_limit(root, "", cgroup, "memory.max"),
                 lowest_limit(root, "", cgroup, "memory.high"));
}

int64_t server_host_memory(const char *root) {
  int64_t bytes = (int64_t)sysconf(_SC_PHYS_PAGES) * sysconf(_SC_PAGESIZE);
  bytes = fp8_min(bytes, fp8_min(limit_of_v1(root, ""), limit_of_v2(root, "")));
  char line[PATH_MAX];
  snprintf(line, sizeof line, "%s/proc/self/cgroup", root);
  FILE *file = fopen(line, "re");
  if (!file) return bytes;
  while (fgets(line, sizeof line, file)) { /* "NUMBER:CONTROLLERS:PATH" */
    char *rest = line;
    strsep(&rest, ":");
    const char *controllers = strsep(&rest, ":");
    const char *cgroup = strsep(&rest, "\n");
    if (cgroup && !*controllers) bytes = fp8_min(bytes, limit_of_v2(root, cgroup));
    if (cgroup && strstr(controllers, "memory")) bytes = fp8_min(bytes, limit_of_v1(root, cgroup));
  }
  fclose(file);
  return bytes;
}

#ifndef SYS_pidfd_open
#define SYS_pidfd_open 434 /* since Linux 5.3, and the same on every architecture */
#endif

/* Only a pidfd tells a process that its parent has not yet waited for from a live one. */
bool server_host_has_died(pid_t process) {
  if (process <= 0) return false;
  if (kill(process, 0) != 0 && errno == ESRCH) return true;
  const int fd = (int)syscall(SYS_pidfd_open, process, 0);
  if (fd < 0) return false;
  const bool has_ended = poll(&(struct pollfd){fd, POLLIN}, 1, 0) > 0;
  close(fd);
  return has_ended;
}

fp8d_status server_host_check_private(const char *path, fp8d_error *error) {
  struct stat about;
  if (stat(path, &about) != 0) return server_fail_on(path, error);
  if (about.st_uid != geteuid() && about.st_uid != 0)
    return fp8_fail(error, FP8D_DENIED,
                    "%s: it belongs to user %u, who could change it: give it to the daemon's user",
                    path, about.st_uid);
  if (about.st_mode & (S_IWGRP | S_IWOTH))
    return fp8_fail(error, FP8D_DENIED, "%s: other users can write to it: use `chmod go-w`", path);
  return FP8D_OK;
}

bool server_host_is_member(uid_t user, const char *group) {
  enum { RECORD_BYTES = 1 << 20, MOST_GROUPS = 4096 };
  char *record = malloc(RECORD_BYTES);
  if (!record) return false;
  struct group named, *found = NULL;
  getgrnam_r(group, &named, record, RECORD_BYTES, &found);
  char *end = NULL;
  const gid_t wanted = found ? found->gr_gid : (gid_t)strtoul(group, &end, 10);
  struct passwd entry, *known = NULL;
  if (found || !*end) getpwuid_r(user, &entry, record, RECORD_BYTES, &known);
  gid_t groups[MOST_GROUPS];
  int count = MOST_GROUPS;
  if (!known || getgrouplist(known->pw_name, known->pw_gid, groups, &count) < 0) count = 0;
  free(record);
  while (count > 0 && groups[count - 1] != wanted) count--;
  return count > 0;
}
