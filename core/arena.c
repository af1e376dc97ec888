#include "core/arena.h"

#include <stdlib.h>
#include <string.h>

enum { ALIGNMENT = 16, FIRST_BLOCK = 8 << 10, LARGEST_KEPT = 4 << 20 };

struct fp8_arena_block {
  struct fp8_arena_block *older;
  size_t size;
};

static void start_block(fp8_arena *arena, struct fp8_arena_block *block) {
  arena->blocks = block;
  arena->next = (char *)(block + 1);
  arena->left = block->size;
}

void *fp8_arena_alloc(fp8_arena *arena, size_t count, size_t size) {
  size_t bytes;
  if (__builtin_mul_overflow(count, size, &bytes) || bytes > (size_t)-1 / 4) return NULL;
  bytes = (bytes + ALIGNMENT - 1) / ALIGNMENT * ALIGNMENT;
  if (!arena->blocks || bytes > arena->left) {
    /* Blocks double, so that the one which a reset keeps soon holds a whole use. */
    size_t wanted = arena->blocks ? 2 * arena->blocks->size : FIRST_BLOCK;
    if (wanted > LARGEST_KEPT) wanted = LARGEST_KEPT;
    if (wanted < bytes) wanted = bytes;
    struct fp8_arena_block *block = malloc(sizeof *block + wanted);
    if (!block) return NULL;
    *block = (struct fp8_arena_block){arena->blocks, wanted};
    start_block(arena, block);
  }
  void *memory = arena->next;
  arena->next += bytes;
  arena->left -= bytes;
  return memory;
}

void *fp8_arena_copy(fp8_arena *arena, const void *items, size_t count, size_t size) {
  void *copy = fp8_arena_alloc(arena, count, size);
  if (copy && count) memcpy(copy, items, count * size);
  return copy;
}

void fp8_arena_reset(fp8_arena *arena) {
  struct fp8_arena_block *kept = arena->blocks;
  if (kept && kept->size <= LARGEST_KEPT) {
    arena->blocks = kept->older;
    fp8_arena_free(arena);
    kept->older = NULL;
    start_block(arena, kept);
  } else {
    fp8_arena_free(arena);
  }
}

void fp8_arena_free(fp8_arena *arena) {
  for (struct fp8_arena_block *block = arena->blocks, *older; block; block = older) {
    older = block->older;
    free(block);
  }
  *arena = (fp8_arena){0};
}
