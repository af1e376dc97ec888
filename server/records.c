/* The ledger's table of tenants. */
#include <search.h>
#include <stdlib.h>

#include "server/ledger_internal.h"

/* A record starts with its tenant. */
static int compare_tenants(const void *a, const void *b) {
  return strcmp(*(const char *const *)a, *(const char *const *)b);
}

server_record *server_record_find(const server_ledger *ledger, const char *tenant) {
  server_record **found = tfind(&tenant, &ledger->by_tenant, compare_tenants);
  return found ? *found : NULL;
}

server_record *server_record_of(server_ledger *ledger, const char *tenant) {
  server_record *record = server_record_find(ledger, tenant);
  if (record) return record;
  const size_t size = strlen(tenant) + 1;
  record = calloc(1, sizeof *record + size);
  if (!record) return NULL;
  record->tenant = memcpy(record + 1, tenant, size);
  if (engine_link_open(ledger->engine, tenant, &record->link, NULL) != FP8D_OK ||
      !tsearch(record, &ledger->by_tenant, compare_tenants)) {
    if (record->link) engine_link_close(record->link);
    free(record);
    return NULL;
  }
  if (ledger->directory.path) {
    char path[PATH_MAX];
    server_state_dir_path(&ledger->directory, tenant, path);
    record->lockout = json_string_value(json_object_get(ledger->lockouts, path));
  }
  record->next = ledger->first;
  return ledger->first = record;
}

static void free_record(void *node) {
  server_record *record = node;
  engine_link_close(record->link);
  server_leases_clear(&record->leases);
  json_decref(record->snapshot.marks);
  free(record);
}

void server_records_free(server_ledger *ledger) { tdestroy(ledger->by_tenant, free_record); }
