/* JSON as Python writes it: config.json and the shard index. Whatever Jansson would refuse or
 * respell (NaN, Infinity, floats, huge integers, lone surrogates) is held as an opaque string and
 * written back as it was. */
#pragma once

#include <jansson.h>

#include "core/error.h"

/* The largest real files are the index of a model with 400,000 tensors, at about 40 MB, and configs
 * with a few values for each of 100,000 modules. Jansson takes up to 250 bytes for a value. */
#define MODEL_DOCUMENT_LIMIT ((size_t)100 << 20)
enum {
  MODEL_DOCUMENT_VALUES = 1000000,
  MODEL_DOCUMENT_CONTAINERS = 250000, /* objects and arrays */
  MODEL_DOCUMENT_DEPTH = 32
};

/* The top level must be an object. UTF-8, or UTF-16 with a byte order mark. */
fp8d_status model_document_parse(const char *text, size_t size, json_t **root, fp8d_error *error);
fp8d_status model_document_read(const char *path, json_t **root, fp8d_error *error);

/* Indented ASCII, as Python writes, with a final newline, to free(); NULL if memory ran out. */
char *model_document_print(const json_t *root);

/* The string at `key`, or `fallback` if there is none. */
const char *model_document_text(const json_t *object, const char *key, const char *fallback);
