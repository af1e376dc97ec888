/* Small models written byte by byte, and ways to run `fp8` on them and read its output. */
#pragma once

#include <jansson.h>
#include <stdlib.h>

#include "models/disk.h"
#include "tests/support/process.h"
#include "tests/support/test.h"

/* Without `value` or `sparse`, elements are seeded by the name. A value of U8 or FP8 is the byte.
 */
typedef struct spec {
  const char *name, *dtype;
  int64_t shape[5]; /* ends at the first 0 */
  float value;
  int shard;
  bool sparse;      /* zeros that take no space */
  const char *text; /* the bytes themselves */
} spec;

#define SPECS(...) ((const spec[]){__VA_ARGS__, {NULL}})
#define LAYER "model.layers.0."
#define LLAMA "{\"model_type\":\"llama\"}"
#define TYPE(name) "{\"model_type\":\"" name "\"}"
#define FP8_CONFIG(settings) "{\"quantization_config\":{\"quant_method\":\"fp8\"" settings "}}"
#define BLOCKS ",\"weight_block_size\":[128,128]"
#define COMPRESSED_CONFIG(weights, rest)                                                           \
  "{\"quantization_config\":{\"quant_method\":\"compressed-tensors\",\"config_groups\":{\"g\":{"   \
  "\"targets\":[\"Linear\"],\"weights\":{\"type\":\"float\",\"num_bits\":8," weights "}}}" rest    \
  "}}"
enum { CODE_OF_ONE = 0x38 };

/* Tensors lie in the given order with no padding. Several shards get an index. */
void make_file(const char *path, const spec *specs, int shard);
void make_model(const char *directory, const char *config, const spec *specs);
/* One layer in three shards, with q apart from k and v, and a tied head. */
void make_llama(const char *directory);
void write_text(const char *path, const char *text);

/* Elements as they are stored, not scaled; U8 as its number. */
float *read_values(const char *path, const char *name, int64_t first, int64_t count);
float value_at(const char *path, const char *name, int64_t index);
void poke(const char *path, const char *name, int64_t index, float value);
/* "F32[4,1]", or "absent". It lasts until the next call. */
const char *type_of(const char *path, const char *name);
#define ASSERT_TYPE(model, name, type) ck_assert_str_eq(type_of(model, name), type)

/* Replaces the value at a dotted path of a file with the JSON `text`, or removes it for NULL. */
void set_json(const char *file, const char *path, const char *text);
/* The JSON at a dotted path of a file, compact, or "absent". It lasts until the next call. */
const char *json_at(const char *file, const char *path);
/* The last command's output, and its entry for a tensor. They last until the test ends. */
json_t *printed(void);
json_t *printed_tensor(const char *name);
double figure(const json_t *object, const char *key);

void assert_same_files(const char *a, const char *b);

/* For loop tests: 0 is embedded, 1 a daemon's socket, 2 its gRPC port. */
enum { TRANSPORTS = 3 };
void use_transport(int transport);

extern const char *server;
extern test_process fp8;
#define FP8(...) TEST_RUN(&fp8, "fp8", __VA_ARGS__, "--server", server)
#define SUCCEEDS(...) ck_assert_msg(FP8(__VA_ARGS__) == 0, "%.1000s%.1000s", fp8.out, fp8.err)
#define FAILS(message, ...)                                                                        \
  do {                                                                                             \
    ck_assert_msg(FP8(__VA_ARGS__) == 1, "status %d: %.1000s", fp8.status, fp8.err);               \
    ASSERT_CONTAINS(fp8.err, message);                                                             \
  } while (0)
#define ASSERT_NO_OUTPUT() ck_assert(!model_disk_exists("out") && !model_disk_exists("out.partial"))
