/* Tensors that are a part of a stored one, or that are stored in another order than row by row. A
 * view is an entry like any other: it is read, or written, in its own row-major order. */
#pragma once

#include "files/tensor.h"

/* Some rows of one matrix of a stack [matrices, rows, cols]. */
typedef struct file_slice {
  int64_t matrix;
  bool transposed; /* the matrix is transposed first, so `rows` counts its stored columns */
  fp8_range rows;  /* a count of 0 stands for no slice at all: the whole tensor */
} file_slice;

/* The slice of a stack's values and of its scales, with entries that live in `arena`. It fails if
 * the slice starts inside a tile and goes on past it. */
fp8d_status file_tensor_slice(const file_tensor *stack, file_slice slice, fp8_arena *arena,
                              file_tensor *part, fp8d_error *error);

/* Takes the tensor's scales as mx or nv scales in cuBLAS's swizzled order, and sets the tile. */
fp8d_status file_tensor_unswizzle(file_tensor *tensor, fp8_arena *arena, fp8d_error *error);

/* A U8 entry as the pairs of e2m1 codes that it holds, under another name; NULL if memory ran out.
 * Its last `joined` dimensions become one. */
const file_entry *file_entry_unpacked(const file_entry *bytes, const char *name, int32_t joined,
                                      fp8_arena *arena);
