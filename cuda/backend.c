#include <stdio.h>
#include <stdlib.h>

#include "cuda/device.h"
#include "cuda/launch.h"

enum { OLDEST_MAJOR = 8 };

/* Small staging buffers keep the copy engines, which know no priority, free for the next small
 * request. */
static const size_t staging_bytes[FP8_MAX_LANES] = {CUDA_LEAST_STAGING_BYTES, (size_t)8 << 20};

static fp8d_status note_loss(cuda_backend *gpu, fp8d_status status) {
  if (status == FP8D_DEVICE_FAULT) gpu->lost = true;
  return status;
}

static fp8d_status check_not_lost(const cuda_backend *gpu, fp8d_error *error) {
  if (!gpu->lost) return FP8D_OK;
  return fp8_fail(error, FP8D_DEVICE_FAULT,
                  "the GPU faulted earlier, and this process cannot use it again");
}

static fp8d_status launch(fp8_backend *backend, int lane, const fp8_task *tasks, size_t count,
                          fp8d_error *error) {
  cuda_backend *gpu = cuda_of(backend);
  cuda_visit visit;
  FP8_TRY(check_not_lost(gpu, error));
  FP8_TRY(note_loss(gpu, cuda_device_enter(gpu->ordinal, &visit, error)));
  const fp8d_status status = cuda_lane_launch(&gpu->lanes[lane], tasks, count, error);
  cuda_device_leave(&visit);
  return note_loss(gpu, status);
}

static fp8d_status finish(fp8_backend *backend, int lane, fp8d_error *error) {
  cuda_backend *gpu = cuda_of(backend);
  cuda_visit visit;
  cuda_device_enter(gpu->ordinal, &visit, NULL);
  const fp8d_status status = cuda_lane_finish(&gpu->lanes[lane], error);
  cuda_device_leave(&visit);
  return note_loss(gpu, status);
}

static fp8d_status alloc(fp8_backend *backend, size_t bytes, void **data, fp8d_error *error) {
  cuda_backend *gpu = cuda_of(backend);
  FP8_TRY(check_not_lost(gpu, error));
  return note_loss(gpu, cuda_pool_alloc(&gpu->pool, bytes, data, error));
}

static void release(fp8_backend *backend, void *data, size_t bytes) {
  cuda_pool_free(&cuda_of(backend)->pool, data, bytes);
}

static fp8_memory_use memory_use(fp8_backend *backend) {
  return cuda_pool_use(&cuda_of(backend)->pool);
}

static void pin(fp8_backend *backend, void *data, size_t bytes) {
  cuda_pins_add(&cuda_of(backend)->pins, data, bytes);
}

static void unpin(fp8_backend *backend, void *data) {
  cuda_pins_remove(&cuda_of(backend)->pins, data);
}

static void close_gpu(fp8_backend *backend) {
  cuda_backend *gpu = cuda_of(backend);
  cuda_visit visit;
  cuda_device_enter(gpu->ordinal, &visit, NULL);
  for (int lane = 0; lane < FP8_MAX_LANES; lane++) cuda_lane_close(&gpu->lanes[lane]);
  cuda_pool_destroy(&gpu->pool);
  cuda_pins_destroy(&gpu->pins);
  cuda_device_leave(&visit);
  free(gpu);
}

static const fp8_backend_methods methods = {.launch = launch,
                                            .finish = finish,
                                            .alloc = alloc,
                                            .free = release,
                                            .memory_use = memory_use,
                                            .pin = pin,
                                            .unpin = unpin,
                                            .close = close_gpu};

static fp8d_status open_lanes(cuda_backend *gpu, fp8d_error *error) {
  cuda_visit visit;
  FP8_TRY(cuda_device_enter(gpu->ordinal, &visit, error));
  int priorities[FP8_MAX_LANES];
  fp8d_status status =
      cuda_driver_status((cudaError_t)kernel_launch_load(), "loading the kernels", error);
  gpu->context = cuda_driver_context_of(cudaStreamLegacy);
  if (status == FP8D_OK) status = cuda_pool_open(&gpu->pool, error);
  if (status == FP8D_OK)
    status = CUDA_CALL(error, cudaDeviceGetStreamPriorityRange, &priorities[1], &priorities[0]);
  for (int lane = 0; lane < FP8_MAX_LANES && status == FP8D_OK; lane++)
    status = cuda_lane_open(&gpu->lanes[lane], &gpu->pool, gpu->multiprocessors, priorities[lane],
                            staging_bytes[lane], error);
  cuda_device_leave(&visit);
  return status;
}

static fp8d_status describe_device(int ordinal, struct cudaDeviceProp *device, fp8d_error *error) {
  int count = 0;
  FP8_TRY(cuda_driver_start(&count, error));
  if (ordinal < 0 || ordinal >= count)
    return fp8_fail(error, FP8D_UNAVAILABLE, "there is no cuda:%d: this process sees %d GPU%s",
                    ordinal, count, count == 1 ? "" : "s");
  FP8_TRY(CUDA_CALL(error, cudaGetDeviceProperties, device, ordinal));
  if (device->major >= OLDEST_MAJOR) return FP8D_OK;
  return fp8_fail(error, FP8D_UNAVAILABLE,
                  "cuda:%d (%s) has compute capability %d.%d, but %d.0 or later is needed", ordinal,
                  device->name, device->major, device->minor, OLDEST_MAJOR);
}

fp8d_status cuda_open(int ordinal, const fp8d_allocator *allocator, fp8_backend **backend,
                      fp8d_error *error) {
  struct cudaDeviceProp device;
  FP8_TRY(describe_device(ordinal, &device, error));
  cuda_backend *gpu = calloc(1, sizeof *gpu);
  if (!gpu) return fp8_fail_memory(error);
  gpu->ordinal = ordinal;
  gpu->multiprocessors = device.multiProcessorCount;
  gpu->backend = (fp8_backend){.methods = &methods,
                               .place = FP8D_DEVICE,
                               .lanes = FP8_MAX_LANES,
                               .launch_tasks = KERNEL_LAUNCH_TASKS,
                               .round_bytes = (int64_t)8 << 30};
  snprintf(gpu->backend.name, sizeof gpu->backend.name, "cuda:%d", ordinal);
  snprintf(gpu->backend.description, sizeof gpu->backend.description, "%.100s", device.name);
  memcpy(gpu->backend.uuid, &device.uuid, sizeof gpu->backend.uuid);
  cuda_pool_init(&gpu->pool, ordinal, device.totalGlobalMem, allocator);
  cuda_pins_init(&gpu->pins, ordinal);

  fp8d_status status = open_lanes(gpu, error);
  if (status == FP8D_OK) status = cuda_check_known_answers(&gpu->backend, error);
  if (status != FP8D_OK) {
    fp8_error_prefix(error, "cuda:%d (%s, sm_%d%d) cannot be used", ordinal, device.name,
                     device.major, device.minor);
    close_gpu(&gpu->backend);
    return status;
  }
  *backend = &gpu->backend;
  return FP8D_OK;
}

int cuda_ordinal(fp8_backend *backend) { return cuda_of(backend)->ordinal; }
