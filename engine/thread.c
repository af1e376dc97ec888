#include "engine/thread.h"

#include <string.h>

#include "cpu/pool.h"

fp8d_status engine_thread_start(pthread_t *thread, void *(*body)(void *), void *argument,
                                fp8d_error *error) {
  const int failure = cpu_thread_create(thread, body, argument);
  if (!failure) return FP8D_OK;
  return fp8_fail(error, FP8D_NO_MEMORY, "cannot start a thread: %s", strerror(failure));
}

void engine_condition_init(pthread_cond_t *condition) {
  pthread_condattr_t attributes;
  pthread_condattr_init(&attributes);
  pthread_condattr_setclock(&attributes, CLOCK_MONOTONIC);
  pthread_cond_init(condition, &attributes);
  pthread_condattr_destroy(&attributes);
}
