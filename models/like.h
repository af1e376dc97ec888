/* The part of a conversion's plan that follows a reference: a quantized checkpoint of the same
 * architecture, of which only headers, configs and single scales are read. */
#pragma once

#include "models/loader.h"
#include "models/rewrite.h"

typedef struct model_reference {
  model_checkpoint model;
  model_loader loader;
  json_t *by_identity; /* from model_loader_identity to the index of a tensor */
} model_reference;

/* The reference must not move. Close it in any case. */
fp8d_status model_reference_open(model_reference *reference, const char *path, fp8d_error *error);
void model_reference_close(model_reference *reference);

/* Sets the steps and the outputs. */
fp8d_status model_like_follow(model_rewrite *plan, const model_loader *loader,
                              model_audience audience, fp8d_error *error);

/* Gives `config` the reference's quantization, and sets `*side_config` to a new
 * hf_quant_config.json or NULL. Their skip lists gain the weights that only the model has. */
fp8d_status model_like_config(const model_rewrite *plan, const model_loader *loader, json_t *config,
                              json_t **side_config, fp8d_error *error);
