/* A command's input file, with every FP8 tensor paired with its scales. */
#pragma once

#include "client/cli/tensors.h"

/* What `fp8 quantize` records. A tensor whose dtype was not that of CLI_DTYPE_KEY has a key of its
 * own: that one, a dot, and its name. */
#define CLI_SCALING_KEY FILE_SCALING_KEY
#define CLI_DTYPE_KEY "fp8d.dtype"

typedef struct cli_input {
  file_reader *file;        /* for file_close, also after a failure */
  pipeline_source *sources; /* all tensors but the scales; FP8 may lack them */
  size_t count;
} cli_input;

/* Opens a file with --input-format. */
fp8d_status cli_open_file(cli *c, const char *path, bool headers_only, file_reader **file);
fp8d_status cli_open_input(cli *c, const char *path, cli_input *input);

/* The scales of an FP8 tensor, or NULL. */
const file_entry *cli_find_scale(const file_reader *file, const file_entry *data);

/* Sets the tile from --input-scaling, the metadata or the scales' shape, and names the scaling. */
fp8d_status cli_find_scaling(cli *c, const file_reader *file, pipeline_source *source,
                             const char **name);

/* The key of a tensor's own dtype, or NULL if memory runs out. */
const char *cli_dtype_key(cli *c, const file_entry *entry);

/* The float dtype that an FP8 tensor was made from, or unset. */
fp8d_dtype cli_original_dtype(cli *c, const file_reader *file, const file_entry *entry);

/* For a command that passes f64 over: `action` is "copied" or "left out". */
void cli_warn_of_f64(const cli_input *input, const char *action);

/* Other tensors of safetensors are passed over, but a .npy has nothing else to work on. */
fp8d_status cli_refuse_plain_npy(cli *c, const file_reader *file, const char *wanted);
