/* JSON as Python writes it: config.json and the shard index. Whatever Jansson would refuse or
 * respell (NaN, Infinity, floats, huge integers, lone surrogates) is held as an opaque string and
 * written back as it was. */
#pragma once

#include <jansson.h>

#include "core/error.h"

#define MODEL_DOCUMENT_LIMIT ((size_t)100 << 20)

/* The top level must be an object. UTF-8, or UTF-16 with a byte order mark. */
fp8d_status model_document_parse(const char *text, size_t size, json_t **root, fp8d_error *error);
fp8d_status model_document_read(const char *path, json_t **root, fp8d_error *error);

/* Indented ASCII, as Python writes, with a final newline, to free(); NULL if memory ran out. */
char *model_document_print(const json_t *root);

/* The string at `key`, or `fallback` if there is none. */
const char *model_document_text(const json_t *object, const char *key, const char *fallback);
