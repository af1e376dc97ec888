/* Threads that help one caller at a time through numbered pieces of work. */
#pragma once

#include <pthread.h>

typedef struct cpu_pool cpu_pool;

/* `threads` counts the caller. The others start when there first is work for them, and if one
 * cannot, the rest do its share. NULL if memory runs out. */
cpu_pool *cpu_pool_new(int threads);
void cpu_pool_free(cpu_pool *pool);

/* Calls `work` once for each piece below `count`, and returns when all calls have. */
void cpu_pool_run(cpu_pool *pool, int count, void (*work)(void *context, int piece), void *context);

/* pthread_create for all of the library's threads. Signals belong to the program, so the thread
 * blocks them, except those that its own faults raise: a crash reporter must see these. */
int cpu_thread_create(pthread_t *thread, void *(*body)(void *), void *argument);
