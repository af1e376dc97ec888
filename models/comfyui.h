/* ComfyUI's single files, which have no config. They name each layer's format in the metadata, or
 * in a tensor of JSON text beside the weight. */
#pragma once

#include "files/tensor.h"

#define MODEL_COMFYUI_KEY "_quantization_metadata"

/* Whether a single file has the scales or markers of one of ComfyUI's layouts. */
bool model_file_is_comfyui(const file_reader *file);

/* A new object of the layers that the file's metadata describes, or NULL in `*layers`. */
fp8d_status model_comfyui_layers(const file_reader *file, json_t **layers, fp8d_error *error);

/* Whether the file says that these bytes are NVFP4. */
fp8d_status model_comfyui_is_nvfp4(const json_t *layers, const file_entry *data, fp8_arena *arena,
                                   bool *is_nvfp4, fp8d_error *error);

/* Makes codes with scales what the file says that they are. `*has_tile` tells whether that
 * included their tile. Errors do not name the tensor. */
fp8d_status model_comfyui_apply(const json_t *layers, file_tensor *tensor, fp8_arena *arena,
                                bool *has_tile, fp8d_error *error);
