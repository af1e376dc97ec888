/* The inside of the ledger, for ledger.c, records.c and saving.c. */
#pragma once

#include <pthread.h>

#include "server/ledger.h"
#include "server/snapshot.h"

#define SERVER_SECOND_NS 1000000000LL

/* Of a tenant that has used resident state. It stays until the daemon stops. */
typedef struct server_record {
  const char *tenant;
  struct server_record *next;
  engine_link *link; /* keeps the numbers of its changes growing, and runs `saving` */
  server_leases leases;
  const char *lockout; /* why its file could not be restored, or NULL */

  server_snapshot snapshot;
  int64_t restored_time;    /* of the snapshot that the daemon started from, or 0 */
  int64_t unsaved_since_ns; /* or 0 */
  int64_t rest_until_ns;    /* no periodic save starts before */
  fp8d_error failure;       /* of the last save */
  engine_job saving;
  bool is_saving;
} server_record;

struct server_ledger {
  const server_options *options;
  engine_instance *engine;
  uint64_t run;
  server_state_dir directory; /* its path is NULL if there is none */
  json_t *lockouts; /* from a path to why its tenant is locked out; fixed after the start */
  int64_t bad_files;
  bool is_all_saved;

  pthread_mutex_t lock; /* for what follows, and the records. It is taken before the engine's */
  server_record *first;
  void *by_tenant; /* a tsearch tree */
  uint64_t failed_saves;
};

/* records.c. Both need the lock. The second makes one if need be, and is NULL without memory. */
server_record *server_record_find(const server_ledger *ledger, const char *tenant);
server_record *server_record_of(server_ledger *ledger, const char *tenant);
void server_records_free(server_ledger *ledger);

/* saving.c */
fp8d_status server_ledger_restore(server_ledger *ledger, fp8d_error *error);
/* With the lock: starts a periodic save if `may_save` and one is due. Returns whether one runs. */
bool server_record_tick(const server_ledger *ledger, server_record *record, bool may_save);
/* Whether what the record's tenant has now would be lost by a stop. */
bool server_record_needs_saving(const server_ledger *ledger, server_record *record);
