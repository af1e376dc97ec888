#include "server/leases.h"

#include <stdlib.h>

#include "core/clock.h"
#include "server/host.h"
#include "server/log.h"

server_lease *server_leases_find(const server_leases *leases, uint64_t id) {
  server_lease *lease = leases->first;
  while (lease && lease->id != id) lease = lease->next;
  return lease;
}

server_lease *server_leases_add(server_leases *leases, uint64_t id, int64_t due_ns) {
  server_lease *lease = malloc(sizeof *lease);
  if (!lease) return NULL;
  *lease = (server_lease){leases->first, id, .due_ns = due_ns};
  leases->live++;
  return leases->first = lease;
}

/* Without memory, a later sweep tries again. */
static void start_freeing(server_leases *leases, server_lease *lease, engine_instance *engine,
                          const char *tenant) {
  static const fp8d_op END = {sizeof END, FP8D_OP_END_LEASE};
  engine_job *job = malloc(sizeof *job);
  if (!job || engine_link_open(engine, tenant, &lease->link, NULL) != FP8D_OK) {
    free(job);
    return;
  }
  *job = (engine_job){&END, 1, .lease = lease->id};
  lease->freeing = job;
  lease->has_run_out = true;
  leases->live--;
  engine_job_submit(lease->link, job);
}

static void finish_freeing(server_leases *leases, server_lease *lease, const char *tenant) {
  const engine_job *job = lease->freeing;
  if (job->error.status) {
    lease->has_run_out = false;
    leases->live++;
  } else if (!job->change) { /* it had no names, so nothing is lost */
    lease->is_given_up = true;
  } else if (lease->is_given_up) {
    SERVER_LOG(INFO, "lease_ended", "tenant", tenant);
  } else {
    SERVER_LOG(WARNING, "lease_ran_out", "tenant", tenant);
  }
  engine_link_close(lease->link);
  free(lease->freeing);
  lease->freeing = NULL;
}

static bool is_due(server_lease *lease) {
  if (lease->holders || lease->has_run_out) return false;
  lease->is_given_up |= server_host_has_died(lease->process);
  return lease->is_given_up || fp8_now_ns() >= lease->due_ns;
}

bool server_leases_sweep(server_leases *leases, engine_instance *engine, const char *tenant) {
  bool is_busy = false;
  size_t remembered = 0;
  for (server_lease **place = &leases->first, *lease; (lease = *place);) {
    if (is_due(lease)) start_freeing(leases, lease, engine, tenant);
    if (lease->freeing && engine_job_wait(lease->link, lease->freeing, 0))
      finish_freeing(leases, lease, tenant);
    is_busy |= lease->freeing != NULL;
    const bool is_over = lease->has_run_out && !lease->freeing && !lease->holders;
    if (is_over && (lease->is_given_up || ++remembered > SERVER_MAX_LEASES)) {
      *place = lease->next;
      free(lease);
    } else {
      place = &lease->next;
    }
  }
  return is_busy;
}

void server_leases_clear(server_leases *leases) {
  for (server_lease *lease = leases->first, *next; lease; lease = next) {
    next = lease->next;
    free(lease);
  }
  *leases = (server_leases){0};
}

void server_lease_revive(server_leases *leases, server_lease *lease) {
  leases->live += lease->has_run_out;
  lease->has_run_out = lease->is_given_up = false;
}
