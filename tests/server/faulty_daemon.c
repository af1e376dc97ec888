/* Linked around the engine: a GPU that only prints what it pins, and is lost on SIGUSR1. */
#include <pthread.h>
#include <semaphore.h>
#include <signal.h>
#include <stdio.h>
#include <unistd.h>

#include "engine/engine.h"

fp8d_status __real_engine_open(const engine_options *options, engine_instance **engine,
                               fp8d_error *error);
__typeof__(engine_open) __wrap_engine_open;
__typeof__(engine_gpu) __wrap_engine_gpu;

static engine_options given;
static sem_t signalled;

static void on_signal(int number) {
  (void)number;
  sem_post(&signalled);
}

static void *lose_gpu(void *unused) {
  while (sem_wait(&signalled) != 0) continue;
  given.on_fault(given.context, &(fp8d_error){FP8D_DEVICE_FAULT, .message = "it fell off the bus"});
  return unused;
}

fp8d_status __wrap_engine_open(const engine_options *options, engine_instance **engine,
                               fp8d_error *error) {
  pthread_t thread;
  given = *options;
  sem_init(&signalled, 0, 0);
  sigaction(SIGUSR1, &(struct sigaction){.sa_handler = on_signal}, NULL);
  pthread_create(&thread, NULL, lose_gpu, NULL);
  pthread_detach(thread);
  return __real_engine_open(options, engine, error);
}

static void pin(fp8_backend *backend, void *data, size_t bytes) {
  (void)backend, (void)data;
  dprintf(STDOUT_FILENO, "[pin %zu]", bytes);
}

static void unpin(fp8_backend *backend, void *data) {
  (void)backend, (void)data;
  dprintf(STDOUT_FILENO, "[unpin]");
}

fp8_backend *__wrap_engine_gpu(const engine_instance *engine) {
  static const fp8_backend_methods methods = {.pin = pin, .unpin = unpin};
  static fp8_backend gpu = {&methods, "cuda:0", "pretend"};
  (void)engine;
  return &gpu;
}
