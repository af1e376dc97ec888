/* Laying a batch's host tensors out in one memory, and moving their bytes in and out of it.
 *
 * Tensors that overlap in the caller's memory overlap likewise in the batch's. */
#pragma once

#include "core/ops.h"

/* `size` bytes at `offset` of the batch's memory, which this process has at `data`. */
typedef struct proto_extent {
  char *data;
  uint64_t offset, size;
} proto_extent;

/* Ascending, none empty, and without overlap. `bytes` is the sum of their sizes. */
typedef struct proto_extents {
  proto_extent *items;
  size_t count;
  uint64_t bytes;
} proto_extents;

typedef struct proto_layout {
  uint64_t size;         /* of the memory */
  proto_extents blocks;  /* the merged address ranges of the tensors */
  proto_extents inputs;  /* what is read before it is written */
  proto_extents outputs; /* what is written */
  bool writes_shared;    /* the other side writes a tensor where it lies, with no copy */
} proto_layout;

/* Finds host or device tensors that the other side can already reach. */
typedef struct proto_locator {
  /* Returns the number of the region that holds all of the nonempty `tensor`, or 0. */
  uint32_t (*find)(void *context, const fp8d_tensor *tensor, uint64_t *offset);
  void *context;
} proto_locator;

/* Lays out the host tensors of a checked batch, but for those that `locator` (or NULL) finds. */
fp8d_status proto_layout_batch(const fp8d_op *ops, size_t count, const proto_locator *locator,
                               fp8_arena *arena, proto_layout *layout, fp8d_error *error);

/* The offset of a nonempty tensor that was laid out. */
uint64_t proto_layout_offset(const proto_layout *layout, const void *data);

/* For a checked batch that names no outputs: refuses it if it writes to a byte of `inputs`, since
 * that result would not come back. */
fp8d_status proto_check_inputs_unwritten(const fp8d_op *ops, size_t count,
                                         const proto_extents *inputs, fp8d_error *error);

/* Whether some byte of this process is in both. They are of layouts, so their addresses ascend. */
bool proto_extents_overlap(const proto_extents *a, const proto_extents *b);

/* Reads or writes extents as one stream of bytes. */
typedef struct proto_cursor {
  const proto_extent *extent;
  uint64_t used; /* of that extent */
  uint64_t left; /* of the stream */
} proto_cursor;

static inline proto_cursor proto_cursor_of(const proto_extents *extents) {
  return (proto_cursor){.extent = extents->items, .left = extents->bytes};
}

/* Passes the next contiguous run of at most `limit` bytes, and returns its size: 0 at the end. */
size_t proto_cursor_next(proto_cursor *cursor, size_t limit, char **data);

/* `size` is at most cursor->left. */
void proto_cursor_read(proto_cursor *cursor, void *to, size_t size);
void proto_cursor_write(proto_cursor *cursor, const void *from, size_t size);
