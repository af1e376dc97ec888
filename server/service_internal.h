/* The inside of a service, for service.c, session.c and work.c. */
#pragma once

#include <pthread.h>
#include <stdatomic.h>

#include "server/service.h"

struct server_service {
  const server_options *options;
  engine_instance *engine;
  struct server_pool *pool;
  atomic_bool draining, faulted;
  atomic_bool is_losing_gpu; /* `fault` is being written, or has been */
  server_work fault_work;
  void (*on_fault)(void *context);
  void *context;

  /* The loop's thread's. */
  uv_loop_t *loop;
  uv_async_t wake;
  uv_timer_t tidy;
  int open_handles;

  pthread_mutex_t lock; /* for what follows */
  server_work *posted, **last_posted;
  size_t work_count; /* posted or running */
  struct server_account *accounts;
  server_service_counters counters;
  json_t *addresses;
  fp8d_error fault;
};

/* The callback of `wake`. */
void server_work_start_posted(uv_async_t *wake);
void server_work_finish_all(server_service *service);
