/* Many small allocations that are freed together. A zeroed arena is ready for use. */
#pragma once

#include <stddef.h>

typedef struct fp8_arena {
  struct fp8_arena_block *blocks;
  char *next;
  size_t left;
} fp8_arena;

/* Uninitialized memory for `count` items, aligned to 16 bytes, or NULL. */
void *fp8_arena_alloc(fp8_arena *arena, size_t count, size_t size);
void *fp8_arena_copy(fp8_arena *arena, const void *items, size_t count, size_t size);

/* Frees everything, but keeps up to a few MiB for the next use. */
void fp8_arena_reset(fp8_arena *arena);
void fp8_arena_free(fp8_arena *arena);
