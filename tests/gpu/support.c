#include "tests/gpu/support.h"

#include <stdio.h>
#include <stdlib.h>
#include <sys/wait.h>
#include <unistd.h>

#include "tests/support/client_target.h"

#ifdef SIMULATED_GPU
#define DEFAULT_LEVEL CONF_LEVEL_QUICK
#define FULL_LEVEL CONF_LEVEL_STANDARD
#else
#define DEFAULT_LEVEL CONF_LEVEL_STANDARD
#define FULL_LEVEL CONF_LEVEL_FULL
#endif

bool gpu_present(const char *group) {
  static bool found; /* asking makes a CUDA context, which can take seconds */
  if (found) return true;
  fflush(stdout);
  const pid_t child = fork();
  if (child == 0) {
    void *data = NULL;
    if (cuda_alloc(0, 1, &data, &test_error) == FP8D_OK) _exit(0);
    test_skip(group, test_error.message);
    _exit(1);
  }
  int status = -1;
  waitpid(child, &status, 0);
  found = status == 0;
  return found;
}

fp8d_client *gpu_connect(const char *address, const char *device) {
  const fp8d_connect_options options = {.size = sizeof options, .threads = 1, .device = device};
  fp8d_client *client = NULL;
  ASSERT_OK(fp8d_connect(address, &options, &client, &test_error));
  return client;
}

fp8_backend *gpu_open(void) {
  fp8_backend *backend = NULL;
  ASSERT_OK(cuda_open(0, NULL, &backend, &test_error));
  return backend;
}

void *gpu_copy_of(const void *data, size_t bytes) {
  void *copy = NULL;
  ASSERT_OK(cuda_alloc(-1, bytes, &copy, &test_error));
  ASSERT_OK(cuda_upload(copy, data, bytes, &test_error));
  return copy;
}

fp8d_tensor gpu_vector(fp8d_dtype dtype, int64_t elements, void *data) {
  fp8d_tensor tensor = fp8_vector(dtype, elements, data);
  tensor.place = FP8D_DEVICE;
  return tensor;
}

fp8d_status gpu_norm(fp8d_client *client, const fp8d_tensor *x, size_t count, float *norm) {
  const fp8d_tensor total = fp8_vector(FP8D_F32, 1, norm);
  return fp8d_run(client, &FP8D_OP(FP8D_OP_L2NORM, .x = {x, count}, .total = {&total, 1}), 1, NULL,
                  &test_error);
}

/* An allocation for each case lets a memory checker, or the simulator's guard page, see its end. */
static fp8d_status alloc(void *context, size_t bytes, void **data, fp8d_error *error) {
  (void)context;
  return cuda_alloc(-1, bytes, data, error);
}

static void release(void *context, void *data) {
  (void)context;
  cuda_free(data);
}

static fp8d_status upload(void *context, void *to, const void *from, size_t bytes,
                          fp8d_error *error) {
  (void)context;
  return cuda_upload(to, from, bytes, error);
}

static fp8d_status download(void *context, void *to, const void *from, size_t bytes,
                            fp8d_error *error) {
  (void)context;
  return cuda_download(to, from, bytes, error);
}

conf_target gpu_device_target(fp8d_client *client) {
  return (conf_target){
      test_client_target_run, alloc, release, upload, download, FP8D_DEVICE, client};
}

void gpu_assert_target_conforms(conf_target target, const char *filter, int part, int parts) {
  conf_options options = {.filter = filter, .part = part, .parts = parts};
  options.level = test_full() ? FULL_LEVEL : DEFAULT_LEVEL;
  if (getenv("FP8D_TEST_QUICK")) options.level = CONF_LEVEL_QUICK;
  ASSERT_OK(conf_check(&target, &options, &test_error));
}

void gpu_assert_conformance(fp8d_client *client, fp8d_place place, const char *filter, int part,
                            int parts) {
  const conf_target target =
      place == FP8D_DEVICE ? gpu_device_target(client) : test_client_target(client, false);
  gpu_assert_target_conforms(target, filter, part, parts);
}
