#include "server/pool.h"

#include <malloc.h>
#include <pthread.h>
#include <stdlib.h>
#include <sys/mman.h>

enum { KEPT_BATCHES = 64, LARGEST_CLASS = 25, KEPT_BYTES = 128 << 20 };

/* At the start of a block that is not in use. */
typedef struct idle_block {
  struct idle_block *next;
  size_t size;
} idle_block;

typedef struct garbage {
  server_work work;
  server_batch *batches;
  idle_block *blocks;
} garbage;

struct server_pool {
  server_service *service;
  pthread_mutex_t lock;
  server_batch *batches;
  size_t batch_count;
  idle_block *blocks;
  size_t block_bytes, kept_bytes; /* the second is the most */
  bool batches_used, blocks_used;
};

server_pool *server_batch_pool_new(server_service *service, int64_t memory) {
  server_pool *pool = malloc(sizeof *pool);
  if (pool)
    *pool = (server_pool){.service = service,
                          .kept_bytes = (size_t)fp8_min(KEPT_BYTES, memory / 32),
                          .lock = PTHREAD_MUTEX_INITIALIZER};
  return pool;
}

static void free_lists(server_batch *batch, idle_block *block) {
  for (server_batch *next; batch; batch = next) {
    next = batch->next;
    fp8_arena_free(&batch->arena);
    free(batch);
  }
  for (idle_block *next; block; block = next) {
    next = block->next;
    munmap(block, block->size);
  }
}

void server_batch_pool_free(server_pool *pool) {
  if (!pool) return;
  free_lists(pool->batches, pool->blocks);
  pthread_mutex_destroy(&pool->lock);
  free(pool);
}

static void collect(server_work *work) {
  garbage *heap = (garbage *)work;
  free_lists(heap->batches, heap->blocks);
  if (heap->batches) malloc_trim(0);
  free(heap);
}

static void discard(server_pool *pool, server_batch *batches, idle_block *blocks) {
  garbage *heap = malloc(sizeof *heap);
  if (!heap) {
    free_lists(batches, blocks);
    return;
  }
  *heap = (garbage){{.on_pool = collect}, batches, blocks};
  server_service_post(pool->service, &heap->work);
}

server_batch *server_pool_take_batch(server_pool *pool) {
  pthread_mutex_lock(&pool->lock);
  server_batch *batch = pool->batches;
  if (batch) {
    pool->batches = batch->next;
    pool->batch_count--;
  }
  pool->batches_used = true;
  pthread_mutex_unlock(&pool->lock);
  return batch ? batch : calloc(1, sizeof *batch);
}

void server_pool_put_batch(server_pool *pool, server_batch *batch, bool large_arena) {
  batch->next = NULL;
  if (large_arena) {
    discard(pool, batch, NULL);
    return;
  }
  fp8_arena_reset(&batch->arena);
  pthread_mutex_lock(&pool->lock);
  const bool kept = pool->batch_count < KEPT_BATCHES;
  if (kept) {
    batch->next = pool->batches;
    pool->batches = batch;
    pool->batch_count++;
  }
  pthread_mutex_unlock(&pool->lock);
  if (!kept) free_lists(batch, NULL);
}

/* Sizes that are kept are powers of two, so that similar batches share blocks. */
static size_t block_size(size_t size) {
  if (size > (size_t)1 << LARGEST_CLASS) return size;
  size_t rounded = sizeof(idle_block);
  while (rounded < size) rounded *= 2;
  return rounded;
}

char *server_pool_take_block(server_pool *pool, size_t size, bool *zeroed) {
  size = block_size(size);
  pthread_mutex_lock(&pool->lock);
  idle_block **place = &pool->blocks;
  while (*place && (*place)->size != size) place = &(*place)->next;
  idle_block *block = *place;
  if (block) {
    *place = block->next;
    pool->block_bytes -= size;
  }
  pool->blocks_used = true;
  pthread_mutex_unlock(&pool->lock);
  *zeroed = !block;
  if (block) return (char *)block;
  char *fresh = mmap(NULL, size, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
  if (fresh == MAP_FAILED) return NULL;
  madvise(fresh, size, MADV_HUGEPAGE);
  return fresh;
}

void server_pool_put_block(server_pool *pool, char *block, size_t size) {
  idle_block *idle = (idle_block *)block;
  *idle = (idle_block){.size = block_size(size)};
  pthread_mutex_lock(&pool->lock);
  const bool kept = idle->size <= (size_t)1 << LARGEST_CLASS &&
                    pool->block_bytes + idle->size <= pool->kept_bytes;
  if (kept) {
    idle->next = pool->blocks;
    pool->blocks = idle;
    pool->block_bytes += idle->size;
  }
  /* A pool that is full of other sizes makes room at the next tidying. */
  if (!kept) pool->blocks_used = false;
  pthread_mutex_unlock(&pool->lock);
  if (!kept) discard(pool, NULL, idle);
}

void server_pool_tidy(server_pool *pool) {
  server_batch *batches = NULL;
  idle_block *blocks = NULL;
  pthread_mutex_lock(&pool->lock);
  if (!pool->batches_used) {
    batches = pool->batches;
    pool->batches = NULL;
    pool->batch_count = 0;
  }
  if (!pool->blocks_used) {
    blocks = pool->blocks;
    pool->blocks = NULL;
    pool->block_bytes = 0;
  }
  pool->batches_used = pool->blocks_used = false;
  pthread_mutex_unlock(&pool->lock);
  if (batches || blocks) discard(pool, batches, blocks);
}
