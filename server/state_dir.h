/* The state directory: its lock, and the names of its files. */
#pragma once

#include <limits.h>

#include "core/error.h"

typedef struct server_state_dir {
  const char *path;
  int lock;
  bool was_left_unclean; /* the last daemon here did not stop with all its state saved */
} server_state_dir;

/* Makes the directory, and keeps other daemons out until it is closed. */
fp8d_status server_state_dir_open(server_state_dir *directory, const char *path, fp8d_error *error);
void server_state_dir_close(server_state_dir *directory, bool is_all_saved);

/* Calls `visit` with the path of each file that is named like a snapshot, until it fails. */
fp8d_status server_state_dir_list(const server_state_dir *directory,
                                  fp8d_status (*visit)(void *, const char *, fp8d_error *),
                                  void *context, fp8d_error *error);

void server_state_dir_path(const server_state_dir *directory, const char *tenant,
                           char path[PATH_MAX]);
