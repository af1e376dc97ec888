/* The ways in which checkpoints store FP4 as bytes. */
#pragma once

#include "models/model.h"

/* If the member holds FP4, makes it codes, and gives its scales their role. If they cannot be
 * decoded, `fault` says why. The member may be any of the model's. */
fp8d_status model_packing_unpack(model_checkpoint *model, const json_t *comfyui_layers,
                                 model_member *member, fp8d_error *fault, fp8d_error *error);
