/* Batches and blocks of memory, kept warm while the daemon is busy and given back when it idles.
 * Safe from any thread. Whatever is slow to free is freed by a chore. */
#pragma once

#include "server/batch.h"

typedef struct fp8_pool fp8_pool;

/* NULL if memory runs out, as for the functions that take. */
fp8_pool *fp8_batch_pool_new(fp8_service *service);
void fp8_batch_pool_free(fp8_pool *pool);

/* Only the batch's arena is set. */
fp8_batch *fp8_pool_take_batch(fp8_pool *pool);
void fp8_pool_put_batch(fp8_pool *pool, fp8_batch *batch, bool large_arena);

/* Aligned to a page. Unless `*zeroed` is set, it holds bytes of any tenant. */
char *fp8_pool_take_block(fp8_pool *pool, size_t size, bool *zeroed);
void fp8_pool_put_block(fp8_pool *pool, char *block, size_t size);

/* Frees what was not used since the last call. */
void fp8_pool_tidy(fp8_pool *pool);
