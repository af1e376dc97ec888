/* The values of a tensor file or a whole model, with all codes paired with their scales. */
#pragma once

#include "models/model.h"

/* What a tensor file may leave unsaid. Zero or NULL leaves it to the file. */
typedef struct model_input_options {
  fp8d_dtype npy_format; /* the FP8 format of a .npy of bytes */
  const char *scaling;   /* the name of the scaling of its FP8 tensors */
} model_input_options;

typedef struct model_input {
  /* All tensors but the scales, and of a model also without what only serves its quantization. In
   * a file, FP8 may lack its scales. */
  file_tensor *tensors;
  size_t count;
  file_reader *file;      /* NULL for a model */
  model_checkpoint model; /* of a file, only its arena is used */
} model_input;

/* Whether it is a directory, the id of a model, or a file in one of ComfyUI's layouts whose scaling
 * is not given. */
bool model_input_is_model(const char *path, const model_input_options *options);

/* Opens it as a model if it is one, or always as a file. Close the input in any case. */
fp8d_status model_input_open(model_input *input, const char *path,
                             const model_input_options *options, fp8d_error *error);
fp8d_status model_input_open_file(model_input *input, const char *path,
                                  const model_input_options *options, fp8d_error *error);
void model_input_close(model_input *input);

/* Splits each stack of experts that the other model holds as one matrix for each expert, or
 * transposed. */
fp8d_status model_input_match_experts(model_input *input, const model_input *other,
                                      fp8d_error *error);

/* For a tensor that lacks the `wanted` dtypes. In safetensors it may be passed over, but a .npy has
 * nothing else to work on, so that fails. */
fp8d_status model_input_pass_over(const file_entry *entry, const char *wanted, fp8d_error *error);
