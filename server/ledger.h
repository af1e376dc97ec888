/* What the daemon owes each tenant's state: that it is saved, that a client hears of a loss, and
 * that leased names go with their client. Safe from any thread, unless a function says otherwise.
 */
#pragma once

#include "proto/codec.h"
#include "server/leases.h"
#include "server/options.h"

typedef struct server_ledger server_ledger;

/* Restores the state directory, if there is one. A file that cannot be restored locks out only its
 * tenant. */
fp8d_status server_ledger_open(const server_options *options, engine_instance *engine,
                               server_ledger **ledger, fp8d_error *error);
/* These two need all sessions closed. Saving goes on after a tenant that fails. */
fp8d_status server_ledger_save_all(server_ledger *ledger, fp8d_error *error);
void server_ledger_close(server_ledger *ledger);

/* A few times a second: frees the names of leases that are due, and `may_save` changed state. */
void server_ledger_tick(server_ledger *ledger, bool may_save);

/* Does FP8D_OP_SNAPSHOT. */
fp8d_status server_ledger_save(server_ledger *ledger, const char *tenant, fp8d_error *error);

/* A session's place in the ledger. Zero it, and set `process` for a local one. */
typedef struct server_standing {
  struct server_record *record;
  server_lease *lease;
  pid_t process;
} server_standing;

/* Checks a batch's mark and lease. After FP8D_STATE_LOST, the caller must free the lease's names.
 * `*run` is for the mark of the batch's result, or 0 if the client must keep its own. */
fp8d_status server_ledger_admit(server_ledger *ledger, const char *tenant,
                                server_standing *standing, const Fp8d__V1__Batch *message,
                                const fp8_batch_summary *summary, uint64_t *run, fp8d_error *error);
void server_ledger_leave(server_ledger *ledger, server_standing *standing);

/* The tenant's part of a status report; NULL without a state directory. */
json_t *server_ledger_status(server_ledger *ledger, const char *tenant);

typedef struct server_ledger_counters {
  bool was_left_unclean;
  int64_t unsaved_seconds; /* the most of any tenant */
  int64_t bad_files;
  uint64_t failed_saves;
} server_ledger_counters;

server_ledger_counters server_ledger_read_counters(server_ledger *ledger);
