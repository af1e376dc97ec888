/* One tensor of a file that is being read or written. */
#pragma once

#include <jansson.h>

#include "core/arena.h"
#include "core/tensor.h"

#define FILE_MAX_RANK 64

/* How an entry's elements lie in its file. Only views (files/view.h) have any but the first. */
typedef enum file_order {
  FILE_ORDER_ROWS,
  FILE_ORDER_COLUMNS, /* a matrix whose columns start `pitch` elements apart */
  FILE_ORDER_SWIZZLED /* a matrix of bytes in cuBLAS's order, padded to `pitch` columns */
} file_order;

typedef struct file_entry {
  const char *name; /* UTF-8, with a NUL written as the bytes C0 80 */
  const fp8_dtype_info *type;
  fp8d_dtype dtype; /* type->dtype: unset for a type that can only be copied */
  int32_t rank;
  const int64_t *shape;
  int64_t elements, bytes;
  int64_t offset;                 /* from the start of its file */
  const struct file_reader *file; /* where it is read from, or NULL */
  struct file_output *output;     /* where it is written to, or NULL */
  int64_t pitch;
  file_order order;
  bool swaps_halves; /* its bytes of e2m1 have the even element in the high half */
} file_entry;

/* Sets dtype, elements and bytes from the type and shape, which it checks. */
fp8d_status file_entry_measure(file_entry *entry, fp8d_error *error);

/* The bytes of the entry's data that hold a range of its elements. */
static inline fp8_range file_entry_byte_range(const file_entry *entry, fp8_range elements) {
  return fp8_byte_range(entry->type->bits, elements);
}

/* A host descriptor without data. Past FP8D_MAX_RANK, leading dimensions are folded into one. */
fp8d_tensor file_entry_tensor(const file_entry *entry);

/* Writes the shape of the entry's scales to `shape`, and returns their rank. */
int32_t file_entry_scale_shape(const file_entry *entry, fp8d_tile tile,
                               int64_t shape[FILE_MAX_RANK]);

bool file_entry_same_shape(const file_entry *a, const file_entry *b);

/* "[4,2]", for use within one expression. A very long shape is cut short. */
fp8_shape_text file_dimensions_text(int32_t rank, const int64_t *shape);
static inline fp8_shape_text file_entry_shape(const file_entry *entry) {
  return file_dimensions_text(entry->rank, entry->shape);
}

/* A name as a JSON string, with its NULs back; bytes that are not UTF-8 become '?'. */
json_t *file_name_json(const char *name);

/* json_object_set_new and json_object_get with a name as the key. */
int file_name_set(json_t *object, const char *name, json_t *value);
json_t *file_name_get(const json_t *object, const char *name);

/* Sorts by name, and returns a name that occurs twice or NULL. */
const char *file_sort_by_name(const file_entry **entries, size_t count);

/* The first `length` bytes of `head`, then `tail`; NULL if memory runs out. */
char *file_join(fp8_arena *arena, const char *head, size_t length, const char *tail);
