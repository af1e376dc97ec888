/* One tensor of a file that is being read or written. */
#pragma once

#include <jansson.h>

#include "core/tensor.h"

#define FILE_MAX_RANK 64

/* An element type as files know it. Some have no fp8d_dtype: they can only be copied. */
typedef struct file_type {
  const char *name;  /* in safetensors: "F8_E4M3" */
  const char *descr; /* in .npy, without the byte order: "f4"; NULL if it has none */
  int bits;
  fp8d_dtype dtype; /* unset for C64, F4, F6_E2M3 and F6_E3M2 */
} file_type;

/* Each gives NULL if there is no such type. */
const file_type *file_type_named(const char *name);
const file_type *file_type_with_descr(const char *descr);
const file_type *file_type_of(fp8d_dtype dtype);

/* For messages: "bf16" as fp8d_dtype_name has it, else "F6_E2M3". */
const char *file_type_text(const file_type *type);

typedef struct file_entry {
  const char *name; /* UTF-8, with a NUL written as the bytes C0 80 */
  const file_type *type;
  fp8d_dtype dtype; /* type->dtype */
  int32_t rank;
  const int64_t *shape;
  int64_t elements, bytes;
  int64_t offset;                 /* from the start of its file */
  const struct file_reader *file; /* where it is read from, or NULL */
  struct file_output *output;     /* where it is written to, or NULL */
} file_entry;

/* Sets dtype, elements and bytes from the type and shape, which it checks. */
fp8d_status file_entry_measure(file_entry *entry, fp8d_error *error);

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
