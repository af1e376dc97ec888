/* The table that generate.py wrote, which is a part of the program. It has a JSON object on each
 * line, so only the lines that a model needs are parsed. */
#pragma once

#include <jansson.h>

#include "core/error.h"

/* A new object from the line that starts with the member `key`, whose value is `name`; or NULL in
 * `*row` if there is none. A `key` of NULL gives the first line, which is about all models. */
fp8d_status model_table_find(const char *key, const char *name, json_t **row, fp8d_error *error);
