/* Tensor files for tests, in the working directory. */
#pragma once

#include "files/writer.h"
#include "tests/support/test.h"

/* Safetensors byte by byte. Single quotes in `header` become double ones. Without `data`, a sparse
 * file of zeros follows it. */
void test_raw_safetensors(const char *path, const char *header, const void *data, int64_t bytes);

/* A .npy of version 1, 2 or 3, likewise. */
void test_raw_npy(const char *path, int version, const char *header, const void *data,
                  int64_t bytes);

typedef struct test_tensor {
  const char *name;
  fp8d_dtype dtype;
  int32_t rank;
  int64_t shape[10];
  const void *data;
} test_tensor;

/* Through the writer. `tensors` ends with one that has no name. */
void test_save(const char *path, const test_tensor *tensors);
#define TEST_SAVE(path, ...) test_save(path, (const test_tensor[]){__VA_ARGS__, {NULL}})

/* These fail the test on any error. What they give lasts until the test ends. */
file_reader *test_open(const char *path);
const file_entry *test_entry(const file_reader *file, const char *name);
void *test_data(const file_entry *entry);
void *test_zeros(int64_t bytes);

/* Checks a tensor's "dtype[shape]", and returns its data. */
void *test_expect(const char *path, const char *name, const char *description);

/* How many names the working directory has, hidden ones too. */
int test_count_files(void);
