/* The input of a command that only reads values: a tensor file or a whole model. */
#pragma once

#include "client/cli/sources.h"
#include "models/model.h"

typedef struct cli_values {
  cli_input in; /* of a model: with no file, and without what only serves its quantization */
  model_checkpoint model;
} cli_values;

/* Close them in any case. */
fp8d_status cli_open_values(cli *c, const char *path, cli_values *values);
void cli_close_values(cli_values *values);

/* Whether it is a directory, or a file in one of ComfyUI's layouts. */
bool cli_is_model(const cli *c, const char *path);

/* Refuses --input-scaling if the first `inputs` arguments are all directories. */
fp8d_status cli_check_input_scaling(cli *c, size_t inputs);

/* Close the model in any case. */
fp8d_status cli_open_model(cli *c, const char *path, model_checkpoint *model);
