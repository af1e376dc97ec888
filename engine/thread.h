/* Threads and conditions as the library wants them. */
#pragma once

#include <pthread.h>

#include "core/error.h"

/* Starts a thread that takes no signals but those of its own faults, such as SIGSEGV. */
fp8d_status engine_thread_start(pthread_t *thread, void *(*body)(void *), void *argument,
                                fp8d_error *error);

/* A condition whose timed waits follow fp8_now_ns. */
void engine_condition_init(pthread_cond_t *condition);
