/* A client of libfp8d as the target of the conformance cases. */
#pragma once

#include "conformance/conformance.h"

static inline fp8d_status test_client_target_run(void *client, const fp8d_op *ops, size_t count,
                                                 fp8d_error *error) {
  return fp8d_run(client, ops, count, NULL, error);
}

static inline fp8d_status test_client_target_alloc(void *client, size_t bytes, void **data,
                                                   fp8d_error *error) {
  return fp8d_alloc(client, FP8D_HOST, bytes, data, error);
}

static inline void test_client_target_free(void *client, void *data) { fp8d_free(client, data); }

/* With `shared`, tensors live in host memory from fp8d_alloc. */
static inline conf_target test_client_target(fp8d_client *client, bool shared) {
  return (conf_target){.run = test_client_target_run,
                       .alloc = shared ? test_client_target_alloc : NULL,
                       .free = shared ? test_client_target_free : NULL,
                       .context = client};
}
