/* What the daemon asks of the machine that it runs on. */
#pragma once

#include <sys/types.h>

#include "core/error.h"

/* The machine's memory in bytes, or the lowest limit of the process's cgroup (v1 or v2) and of
 * those above it, if that is less. `root` goes before the paths in /proc and /sys. */
int64_t server_host_memory(const char *root);

/* A process of another PID namespace has the number 0 here, and counts as alive. */
bool server_host_has_died(pid_t process);

/* Refuses a file or directory that a user other than the daemon's own and root can change. */
fp8d_status server_host_check_private(const char *path, fp8d_error *error);

/* Whether the user is a member of the group, which is given by name or number. */
bool server_host_is_member(uid_t user, const char *group);
