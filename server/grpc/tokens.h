/* The file of bearer tokens. */
#pragma once

#include <jansson.h>

#include "core/error.h"

/* Gives a new object from each token to its tenant. Jansson compares a key's bytes only once its
 * hash, which has a random seed, has matched. So the time of a lookup tells nothing of the tokens.
 */
fp8d_status server_tokens_read(const char *path, json_t **tokens, fp8d_error *error);
