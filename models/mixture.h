/* The presets that a conversion's weights have, when --scheme-for gives them several. */
#pragma once

#include "models/rewrite.h"

/* Distinct presets, in the order in which they are first used. */
typedef struct model_mixture {
  const model_preset *presets[MODEL_PRESETS];
  size_t count;
} model_mixture;

typedef bool model_mixture_filter(const model_loader *loader, const model_member *member);

/* Those of the quantized weights for which `filter` gives `wanted`. */
model_mixture model_mixture_of(const model_rewrite *plan, const model_loader *loader,
                               model_mixture_filter *filter, bool wanted);

/* Fails if weights that loaders fuse, or any two experts, have different presets. */
fp8d_status model_mixture_check(const model_rewrite *plan, const model_loader *loader,
                                fp8d_error *error);

/* Sets the groups of a config of compressed-tensors. Their targets are NULL if memory ran out. */
void model_mixture_groups(const model_rewrite *plan, const model_loader *loader,
                          model_preset_settings *settings);
