/* One tenant's leases: who holds each, and when its names are freed. The ledger's lock guards them.
 */
#pragma once

#include "engine/engine.h"

/* Of a tenant. Beside them, at most as many that have run out are remembered. */
#define SERVER_MAX_LEASES 4096

typedef struct server_lease {
  struct server_lease *next;
  uint64_t id;
  size_t holders;    /* sessions */
  pid_t process;     /* of the last local one, or 0 */
  int64_t due_ns;    /* when it runs out, while it has no holder */
  bool is_given_up;  /* its client has ended it or is dead, or it had no names */
  bool has_run_out;  /* its names are freed, or being freed */
  engine_link *link; /* while `freeing` runs */
  engine_job *freeing;
} server_lease;

/* Zeroed, it has none. */
typedef struct server_leases {
  server_lease *first; /* the newest */
  size_t live;         /* those that have not run out */
} server_leases;

server_lease *server_leases_find(const server_leases *leases, uint64_t id);
/* NULL if memory runs out. */
server_lease *server_leases_add(server_leases *leases, uint64_t id, int64_t due_ns);

/* Starts to free the names of those that are due. Returns whether any are being freed. */
bool server_leases_sweep(server_leases *leases, engine_instance *engine, const char *tenant);
/* None may be being freed. */
void server_leases_clear(server_leases *leases);

/* For a lease that makes names again, after it has run out with none. */
void server_lease_revive(server_leases *leases, server_lease *lease);
