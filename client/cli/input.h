/* A command's input, as --input-format and --input-scaling describe it. */
#pragma once

#include "client/cli/tensors.h"
#include "models/input.h"

model_input_options cli_input_options(const cli *c);

/* Refuses --input-scaling if the first `inputs` arguments are all directories. */
fp8d_status cli_check_input_scaling(cli *c, size_t inputs);

/* Close what these open in any case. The first takes a tensor file or a model. */
fp8d_status cli_open_input(cli *c, const char *path, model_input *input);
fp8d_status cli_open_model(cli *c, const char *path, model_checkpoint *model);

/* For a command that passes f64 over: `action` is "copied" or "left out". */
void cli_warn_of_f64(const model_input *input, const char *action);
