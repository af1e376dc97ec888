/* How many processors this process may use. */
#include <limits.h>
#include <sched.h>
#include <stdio.h>
#include <stdlib.h>
#include <unistd.h>

#include "cpu/cpu.h"

/* Reads the file's first two numbers; what is missing or is no number becomes 0. */
static void read_numbers(const char *folder, const char *name, int64_t numbers[2]) {
  char path[PATH_MAX + 32];
  char text[64] = "";
  snprintf(path, sizeof path, "%s/%s", folder, name);
  FILE *file = fopen(path, "re");
  if (file) {
    if (!fgets(text, sizeof text, file)) text[0] = '\0';
    fclose(file);
  }
  char *rest;
  numbers[0] = strtoll(text, &rest, 10);
  numbers[1] = strtoll(rest, NULL, 10);
}

/* Version 2 has quota and period in one file, and version 1 in two. */
static int64_t quota_of(const char *folder) {
  int64_t limit[2];
  read_numbers(folder, "cpu.max", limit);
  if (limit[0] <= 0) {
    int64_t period[2];
    read_numbers(folder, "cpu.cfs_quota_us", limit);
    read_numbers(folder, "cpu.cfs_period_us", period);
    limit[1] = period[0];
  }
  return limit[0] > 0 && limit[1] > 0 ? fp8_ceil_div(limit[0], limit[1]) : INT_MAX;
}

/* A group is also bound by each one above it. A container sees only the topmost folder. */
static int64_t least_quota(const char *root, const char *controllers, const char *group) {
  char folder[PATH_MAX];
  snprintf(folder, sizeof folder, "%s%s%s%s", root, *controllers ? "/" : "", controllers, group);
  int64_t least = quota_of(folder);
  for (char *slash; (slash = strrchr(folder, '/')) && slash >= folder + strlen(root);) {
    *slash = '\0';
    least = fp8_min(least, quota_of(folder));
  }
  return least;
}

int cpu_cgroup_processors(const char *membership, const char *root) {
  FILE *file = fopen(membership, "re");
  if (!file) return 0;
  int64_t least = INT_MAX;
  for (char line[PATH_MAX / 2]; fgets(line, sizeof line, file);) { /* ID:CONTROLLERS:GROUP */
    char *rest = line;
    strsep(&rest, ":");
    const char *controllers = strsep(&rest, ":");
    const char *group = strsep(&rest, "\n");
    if (group && (!*controllers || strstr(controllers, "cpu")))
      least = fp8_min(least, least_quota(root, controllers, group));
  }
  fclose(file);
  return least == INT_MAX ? 0 : (int)least;
}

int cpu_default_threads(void) {
  cpu_set_t mask[8]; /* the call fails unless the mask has room for every processor */
  int64_t count = sched_getaffinity(0, sizeof mask, mask) == 0 ? CPU_COUNT_S(sizeof mask, mask)
                                                               : sysconf(_SC_NPROCESSORS_ONLN);
  const int quota = cpu_cgroup_processors("/proc/self/cgroup", "/sys/fs/cgroup");
  if (quota > 0) count = fp8_min(count, quota);
  return (int)fp8_min(fp8_max(count, 1), CPU_MAX_THREADS);
}
