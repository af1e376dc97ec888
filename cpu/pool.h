/* Threads that help one caller at a time through numbered pieces of work. */
#pragma once

#include <pthread.h>

typedef struct fp8_pool fp8_pool;

/* `threads` counts the caller. The others start when there first is work for them, and if one
 * cannot, the rest do its share. NULL if memory runs out. */
fp8_pool *fp8_pool_new(int threads);
void fp8_pool_free(fp8_pool *pool);

/* Calls `work` once for each piece below `count`, and returns when all calls have. */
void fp8_pool_run(fp8_pool *pool, int count, void (*work)(void *context, int piece), void *context);

/* pthread_create for all of the library's threads. Signals belong to the program, so the thread
 * blocks them, except those that its own faults raise: a crash reporter must see these. */
int fp8_thread_create(pthread_t *thread, void *(*body)(void *), void *argument);
