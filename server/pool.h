/* Batches and blocks of memory, kept warm while the daemon is busy and given back when it idles.
 * Safe from any thread. Whatever is slow to free is freed by a work item. */
#pragma once

#include "server/batch.h"

typedef struct server_pool server_pool;

/* It keeps a small part of `memory` at most. NULL if memory runs out, as for the functions that
 * take. */
server_pool *server_batch_pool_new(server_service *service, int64_t memory);
void server_batch_pool_free(server_pool *pool);

/* Only the batch's arena is set. */
server_batch *server_pool_take_batch(server_pool *pool);
void server_pool_put_batch(server_pool *pool, server_batch *batch, bool large_arena);

/* Aligned to a page. Unless `*zeroed` is set, it holds bytes of any tenant. */
char *server_pool_take_block(server_pool *pool, size_t size, bool *zeroed);
void server_pool_put_block(server_pool *pool, char *block, size_t size);

/* Frees what was not used since the last call. */
void server_pool_tidy(server_pool *pool);
