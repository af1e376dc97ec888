/* Short ways to write batches in a test. They run on `test_client`. */
#pragma once

#include <stdlib.h>

#include "core/tensor.h"
#include "tests/support/test.h"

extern fp8d_client *test_client;

#define RANK_OF(...) ((int32_t)(sizeof((int64_t[]){__VA_ARGS__}) / sizeof(int64_t)))
#define HOST(type, pointer, ...)                                                                   \
  ((fp8d_tensor){FP8D_##type, RANK_OF(__VA_ARGS__), .data = (void *)(pointer),                     \
                 .shape = {__VA_ARGS__}})
#define NEW(type, text, ...)                                                                       \
  ((fp8d_tensor){FP8D_##type, RANK_OF(__VA_ARGS__), FP8D_RESIDENT, .name = (text),                 \
                 .shape = {__VA_ARGS__}})
#define PART(text, which)                                                                          \
  ((fp8d_tensor){.place = FP8D_RESIDENT, .part = FP8D_PART_##which, .name = (text)})
#define NAMED(text) PART(text, DATA)

static inline fp8d_tensor test_shard(fp8d_tensor tensor, int64_t first, int64_t count) {
  tensor.is_shard = true;
  tensor.first = first;
  tensor.count = count;
  return tensor;
}

#define ARRAY_OF(type, ...)                                                                        \
  (const type[]){__VA_ARGS__}, sizeof((const type[]){__VA_ARGS__}) / sizeof(type)
#define LIST(...) ((fp8d_list){ARRAY_OF(fp8d_tensor, __VA_ARGS__)})
#define OP(kind, ...) FP8D_OP(FP8D_OP_##kind, __VA_ARGS__)
#define BATCH(...) test_run_batch(ARRAY_OF(fp8d_op, __VA_ARGS__))
#define RUN(...) BATCH(OP(__VA_ARGS__))

#define ASSERT_SAME_BYTES(got, wanted, size)                                                       \
  ck_assert(memcmp((const char *)(got), (const char *)(wanted), size) == 0)

fp8d_status test_run_batch(const fp8d_op *ops, size_t count);

/* Connects `test_client`; an embedded one on the CPU. */
void test_connect(const char *address);
static inline void test_connect_embedded(void) { test_connect("embedded"); }
void test_disconnect(void);

/* The report of one operation, valid until the next call. */
const char *test_report(fp8d_op op);

/* Seeded values from -limit to limit, to free(). */
float *test_floats(uint64_t *seed, int64_t count, float limit);
