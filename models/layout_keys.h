/* The keys of a quantization_config whose meaning is known. Any other might change what the stored
 * numbers mean, as a rotation or a permutation does. */
#pragma once

#include <jansson.h>

#include "core/error.h"

/* Fails for the first key that is set and that reading the weights would have to obey. */
fp8d_status model_layout_check_keys(const json_t *section, fp8d_error *error);
