/* The inside of a service, for service.c, session.c and work.c. */
#pragma once

#include <pthread.h>
#include <stdatomic.h>

#include "server/service.h"

struct server_service {
  const server_options *options;
  engine_instance *engine;
  struct server_pool *pool;
  server_ledger *ledger; /* NULL while the state is being restored */
  atomic_bool draining, faulted, lacks_descriptors;
  atomic_bool is_losing_gpu; /* `fault` is being written, or has been */
  server_work fault_work;
  void (*on_fault)(void *context);
  void *context;

  /* The loop's thread's. */
  uv_loop_t *loop;
  uv_async_t wake;
  uv_timer_t tidy, tick;
  int open_handles;

  pthread_mutex_t lock; /* for what follows */
  server_work *posted, **last_posted;
  size_t work_count;       /* posted or running */
  void *accounts;          /* a tsearch tree */
  int64_t resident_memory; /* the part of the memory in use that is not in flight */
  server_service_counters counters;
  json_t *addresses;
  fp8d_error fault;
};

/* The `take` of a resident_quota, with the service as its context. */
fp8d_status server_session_take_resident(void *context, int64_t held, int64_t more,
                                         fp8d_error *error);

/* The callback of `wake`. */
void server_work_start_posted(uv_async_t *wake);
void server_work_finish_all(server_service *service);
