/* Helpers for tests that run on the simulated GPU and on a real one. */
#pragma once

#include "conformance/conformance.h"
#include "cuda/gpu.h"
#include "tests/support/daemon.h"
#include "tests/support/test.h"

/* Why `group` cannot run here is printed. It asks in a child, since CUDA does not survive fork. */
bool gpu_present(const char *group);

#ifdef SIMULATED_GPU
#define GPU_DAEMON(daemon, ...)                                                                    \
  test_daemon_start(daemon, SIMULATED_DAEMON, (const char *const[]){__VA_ARGS__, NULL})
#else
#define GPU_DAEMON TEST_DAEMON
#endif

/* `device` is for the embedded engine. */
fp8d_client *gpu_connect(const char *address, const char *device);
fp8_backend *gpu_open(void);

/* A device allocation of this process that holds a copy of `bytes` bytes. */
void *gpu_copy_of(const void *data, size_t bytes);

fp8d_tensor gpu_vector(fp8d_dtype dtype, int64_t elements, void *data);
fp8d_status gpu_norm(fp8d_client *client, const fp8d_tensor *x, size_t count, float *norm);

/* Runs the conformance cases that `filter` picks, part `part` of `parts`. */
void gpu_assert_conformance(fp8d_client *client, fp8d_place place, const char *filter, int part,
                            int parts);
/* The same in two steps, for a test that runs the batches in a way of its own. */
conf_target gpu_device_target(fp8d_client *client);
void gpu_assert_target_conforms(conf_target target, const char *filter, int part, int parts);
