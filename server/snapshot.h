/* A tenant's resident tensors and recipes as a file in the state directory. */
#pragma once

#include <sys/stat.h>

#include "engine/engine.h"
#include "server/leases.h"
#include "server/state_dir.h"

/* What is known of a tenant's file. Zeroed, there is none. */
typedef struct server_snapshot {
  struct stat identity; /* as this process has loaded or written it */
  int64_t time;         /* of its moment, in seconds since 1970 */
  /* From each earlier run, in hexadecimal, to the last of its changes that the restored state
   * holds; the oldest first. NULL for none. */
  json_t *marks;
  engine_changes changes; /* of this run, that it holds */
} server_snapshot;

typedef struct server_restored {
  char *tenant;      /* to free(); after a failure too, if the file names one */
  engine_link *link; /* of that tenant */
  server_snapshot snapshot;
  server_leases leases;
} server_restored;

/* Loads the file, and gives it its tenant's path if it has another. Its leases are due at `due_ns`.
 */
fp8d_status server_snapshot_restore(const server_state_dir *directory, engine_instance *engine,
                                    const char *path, int64_t due_ns, server_restored *restored,
                                    fp8d_error *error);

/* Writes the tenant's file, and brings `snapshot` up to date but for its marks. A file that is in
 * the way and is not the snapshot's gets another name. */
fp8d_status server_snapshot_write(const server_state_dir *directory, engine_instance *engine,
                                  const char *tenant, uint64_t run, server_snapshot *snapshot,
                                  fp8d_error *error);

/* Whether the snapshot's file has been removed or replaced. */
bool server_snapshot_is_gone(const server_state_dir *directory, const char *tenant,
                             const server_snapshot *snapshot);

/* Whether the state that was restored holds that change of an earlier run. */
bool server_snapshot_holds(const server_snapshot *snapshot, uint64_t run, uint64_t change);
