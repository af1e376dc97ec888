/* Values in a file, and how the scales of quantized ones cover their codes. */
#pragma once

#include "core/scheme.h"
#include "files/file.h"

/* A plain tensor, or a quantized one: a scheme and the entries of its parts. */
typedef struct file_tensor {
  const file_entry *data;
  /* The scale_inv of the codes, from any file and of any shape with one element per tile. F32 may
   * be stored as F16 or BF16, and E8M0 as U8. */
  const file_entry *scale;
  fp8_scheme scheme; /* zeroed without `scale` */
  /* If not 0, `data` is a matrix of this many equally high bands, and tiles start anew in each. */
  int64_t bands;
  /* Of nv: the one F32 that is its global_scale_inv or, if it `divides`, the inverse of that. */
  const file_entry *global;
  bool global_divides;
} file_tensor;

/* Whether it holds numbers. e2m1 without scales counts as bytes. */
static inline bool file_tensor_has_values(const file_tensor *tensor) {
  return fp8_is_float(tensor->data->dtype) || fp8_is_fp8(tensor->data->dtype) || tensor->scale;
}

fp8d_status file_tensor_read_global(const file_tensor *tensor, float *global_scale_inv,
                                    fp8d_error *error);

/* The descriptor that its tiles cover: that of `data`, but a stack of its bands if it has any. */
fp8d_tensor file_tensor_descriptor(const file_tensor *tensor);

/* Writes the shape that its scales have under `tile`, and returns their rank. */
int32_t file_tensor_scale_shape(const file_tensor *tensor, fp8d_tile tile,
                                int64_t shape[FILE_MAX_RANK]);

/* With the format and the scale dtype that the entries hold, and the whole tensor as its tile.
 * `scale` may be NULL. */
file_tensor file_tensor_of(const file_entry *data, const file_entry *scale);

/* An entry of `file` with its scales, if it holds codes and the file has T_scale_inv or T_scale,
 * and for nv T_global_scale_inv. */
file_tensor file_tensor_in(const file_reader *file, const file_entry *data);

/* Whether its values can be read. No message here names the tensor. */
fp8d_status file_tensor_check(const file_tensor *tensor, fp8d_error *error);

/* Sets the tile, and fails if the scales' shape does not fit it. For a stack of matrices,
 * FP8D_TILE_TENSOR also takes one scale for each. */
fp8d_status file_tensor_set_tile(file_tensor *tensor, fp8d_tile tile, fp8d_error *error);

typedef enum file_inference {
  /* A scale for each tensor, matrix or row, or scales of [rows, groups, 1]. Other blocks could be
   * of any size. */
  FILE_INFER_CERTAIN,
  FILE_INFER_USUAL /* any scaling that has a name */
} file_inference;

/* Sets the tile from the scales' shape, and gives the name of the scaling or NULL. A flat scale
 * that fits both rows and columns gives NULL. */
const char *file_tensor_infer_tile(file_tensor *tensor, file_inference inference);

/* Sets the tile from `given`, the name of a scaling; if that is NULL, from the file's metadata or
 * else the scales' shape. `*found` names the scaling. Errors name the file and the tensor. */
fp8d_status file_tensor_find_tile(file_tensor *tensor, const char *given, const char **found,
                                  fp8d_error *error);

/* The float dtype that the metadata says FP8 codes were made from, or unset. */
fp8d_dtype file_original_dtype(const file_entry *codes);

/* Says so in the metadata of a new file. */
fp8d_status file_record_original_dtype(json_t *metadata, const char *name, fp8d_dtype dtype,
                                       fp8d_error *error);
