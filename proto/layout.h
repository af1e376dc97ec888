/* Laying a batch's host tensors out in one memory, and moving their bytes in and out of it.
 *
 * Tensors that overlap in the caller's memory overlap likewise in the batch's. */
#pragma once

#include "core/ops.h"

/* `size` bytes at `offset` of the batch's memory, which this process has at `data`. */
typedef struct fp8_extent {
  char *data;
  uint64_t offset, size;
} fp8_extent;

/* Ascending, none empty, and without overlap. `bytes` is the sum of their sizes. */
typedef struct fp8_extents {
  fp8_extent *items;
  size_t count;
  uint64_t bytes;
} fp8_extents;

typedef struct fp8_layout {
  uint64_t size;       /* of the memory */
  fp8_extents blocks;  /* the merged address ranges of the tensors */
  fp8_extents inputs;  /* what is read before it is written */
  fp8_extents outputs; /* what is written */
} fp8_layout;

/* Finds host or device tensors that the other side can already reach. */
typedef struct fp8_locator {
  /* Returns the number of the region that holds all of the nonempty `tensor`, or 0. */
  uint32_t (*find)(void *context, const fp8d_tensor *tensor, uint64_t *offset);
  void *context;
} fp8_locator;

/* Lays out the host tensors of a checked batch, but for those that `locator` (or NULL) finds. */
fp8d_status fp8_layout_batch(const fp8d_op *ops, size_t count, const fp8_locator *locator,
                             fp8_arena *arena, fp8_layout *layout, fp8d_error *error);

/* The offset of a nonempty tensor that was laid out. */
uint64_t fp8_layout_offset(const fp8_layout *layout, const void *data);

/* For a checked batch that names no outputs: refuses it if it writes to a byte of `inputs`, since
 * that result would not come back. */
fp8d_status fp8_check_inputs_unwritten(const fp8d_op *ops, size_t count, const fp8_extents *inputs,
                                       fp8d_error *error);

/* Reads or writes extents as one stream of bytes. */
typedef struct fp8_cursor {
  const fp8_extent *extent;
  uint64_t used; /* of that extent */
  uint64_t left; /* of the stream */
} fp8_cursor;

static inline fp8_cursor fp8_cursor_of(const fp8_extents *extents) {
  return (fp8_cursor){.extent = extents->items, .left = extents->bytes};
}

/* Passes the next contiguous run of at most `limit` bytes, and returns its size: 0 at the end. */
size_t fp8_cursor_next(fp8_cursor *cursor, size_t limit, char **data);

/* `size` is at most cursor->left. */
void fp8_cursor_read(fp8_cursor *cursor, void *to, size_t size);
void fp8_cursor_write(fp8_cursor *cursor, const void *from, size_t size);
