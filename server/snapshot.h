/* --state-dir: one file of saved state for each tenant, replaced atomically. All of it blocks. */
#pragma once

#include "engine/engine.h"

/* Makes the directory if need be, and locks it until `*lock` is closed. */
fp8d_status server_snapshots_lock(const char *directory, int *lock, fp8d_error *error);

/* A file that cannot be restored is an error, since the next snapshot would replace it. */
fp8d_status server_snapshots_restore(engine_instance *engine, const char *directory,
                                     fp8d_error *error);

fp8d_status server_snapshot_write(engine_instance *engine, const char *directory,
                                  const char *tenant, fp8d_error *error);
/* Goes on after a tenant that fails. Of the files that it has loaded or written, it removes those
 * of tenants that keep nothing any more. */
fp8d_status server_snapshots_write_all(engine_instance *engine, const char *directory,
                                       fp8d_error *error);
