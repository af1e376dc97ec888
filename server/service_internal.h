/* The inside of a service, for service.c, session.c and chores.c. */
#pragma once

#include <pthread.h>
#include <stdatomic.h>

#include "server/service.h"

struct fp8_service {
  const fp8_options *options;
  fp8_engine *engine;
  struct fp8_pool *pool;
  atomic_bool draining, faulted;
  fp8_chore fault_chore;
  void (*on_fault)(void *context);
  void *context;

  /* The loop's thread's. */
  uv_loop_t *loop;
  uv_async_t wake;
  uv_timer_t tidy;
  int open_handles;

  pthread_mutex_t lock; /* for what follows */
  fp8_chore *posted, **last_posted;
  size_t chores; /* posted or running */
  struct fp8_account *accounts;
  fp8_service_counters counters;
  json_t *addresses;
  fp8d_error fault;
};

/* The callback of `wake`. */
void fp8_start_posted_chores(uv_async_t *wake);
void fp8_finish_chores(fp8_service *service);
