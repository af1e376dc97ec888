#include "engine/thread.h"

#include <signal.h>
#include <string.h>

fp8d_status fp8_thread_start(pthread_t *thread, void *(*body)(void *), void *argument,
                             fp8d_error *error) {
  sigset_t all;
  sigset_t before;
  sigfillset(&all);
  pthread_sigmask(SIG_SETMASK, &all, &before);
  const int failure = pthread_create(thread, NULL, body, argument);
  pthread_sigmask(SIG_SETMASK, &before, NULL);
  if (!failure) return FP8D_OK;
  return fp8_fail(error, FP8D_NO_MEMORY, "cannot start a thread: %s", strerror(failure));
}

void fp8_condition_init(pthread_cond_t *condition) {
  pthread_condattr_t attributes;
  pthread_condattr_init(&attributes);
  pthread_condattr_setclock(&attributes, CLOCK_MONOTONIC);
  pthread_cond_init(condition, &attributes);
  pthread_condattr_destroy(&attributes);
}
