/* Device memory between processes: a client's own allocations and copies, and CUDA IPC. */
#include "cuda/device.h"

_Static_assert(sizeof(cudaIpcMemHandle_t) == FP8_CUDA_HANDLE_BYTES, "handles are on the wire");

fp8d_status fp8_cuda_find_device(const uint8_t uuid[16], int *ordinal, fp8d_error *error) {
  int count = 0;
  FP8_TRY(fp8_driver_start(&count, error));
  for (*ordinal = 0; *ordinal < count; ++*ordinal) {
    struct cudaDeviceProp device;
    FP8_TRY(FP8_CUDA(error, cudaGetDeviceProperties, &device, *ordinal));
    if (memcmp(&device.uuid, uuid, sizeof device.uuid) == 0) return FP8D_OK;
  }
  return fp8_fail(error, FP8D_NOT_FOUND, "this process cannot see the daemon's GPU");
}

/* Also waits if queueing failed, or the first wait did: the caller may free the memory next. */
static fp8d_status await_queued(fp8d_status queued, fp8d_error *error) {
  if (queued == FP8D_OK) queued = FP8_CUDA(error, cudaStreamSynchronize, cudaStreamPerThread);
  if (queued != FP8D_OK) FP8_CUDA(NULL, cudaStreamSynchronize, cudaStreamPerThread);
  return queued;
}

static fp8d_status allocate_zeros(size_t bytes, void **data, fp8d_error *error) {
  FP8_TRY(FP8_CUDA(error, cudaMalloc, data, bytes));
  const fp8d_status status =
      await_queued(FP8_CUDA(error, cudaMemsetAsync, *data, 0, bytes, cudaStreamPerThread), error);
  if (status != FP8D_OK) FP8_CUDA(NULL, cudaFree, *data);
  return status;
}

fp8d_status fp8_cuda_alloc(int ordinal, size_t bytes, void **data, fp8d_error *error) {
  FP8_TRY(fp8_driver_start(NULL, error));
  if (ordinal < 0) FP8_TRY(FP8_CUDA(error, cudaGetDevice, &ordinal));
  fp8_visit visit;
  FP8_TRY(fp8_device_enter(ordinal, &visit, error));
  const fp8d_status status = allocate_zeros(bytes ? bytes : 1, data, error);
  fp8_device_leave(&visit);
  return status;
}

void fp8_cuda_free(void *data) {
  fp8_visit visit;
  fp8_device_enter(fp8_driver_range_of(data).ordinal, &visit, NULL);
  FP8_CUDA(NULL, cudaFree, data);
  fp8_device_leave(&visit);
}

static fp8d_status copy(void *to, const void *from, size_t bytes, const void *device_side,
                        fp8d_error *error) {
  if (bytes == 0) return FP8D_OK;
  fp8_cuda_allocation allocation;
  FP8_TRY(fp8_cuda_locate(device_side, bytes, &allocation, error));
  fp8_visit visit;
  FP8_TRY(fp8_device_enter(allocation.ordinal, &visit, error));
  const fp8d_status status = await_queued(
      FP8_CUDA(error, cudaMemcpyAsync, to, from, bytes, cudaMemcpyDefault, cudaStreamPerThread),
      error);
  fp8_device_leave(&visit);
  return status;
}

fp8d_status fp8_cuda_upload(void *to, const void *from, size_t bytes, fp8d_error *error) {
  return copy(to, from, bytes, to, error);
}

fp8d_status fp8_cuda_download(void *to, const void *from, size_t bytes, fp8d_error *error) {
  return copy(to, from, bytes, from, error);
}

fp8d_status fp8_cuda_export(const fp8_cuda_allocation *allocation,
                            uint8_t handle[FP8_CUDA_HANDLE_BYTES], fp8d_error *error) {
  fp8_visit visit;
  FP8_TRY(fp8_device_enter(allocation->ordinal, &visit, error));
  cudaIpcMemHandle_t exported = {{0}};
  const fp8d_status status = FP8_CUDA(error, cudaIpcGetMemHandle, &exported, allocation->base);
  fp8_device_leave(&visit);
  memcpy(handle, &exported, sizeof exported);
  return status;
}

static fp8d_status open_handle(const fp8_gpu *gpu, cudaIpcMemHandle_t handle, void **base,
                               size_t *bytes, fp8d_error *error) {
  const cudaError_t result = cudaIpcOpenMemHandle(base, handle, cudaIpcMemLazyEnablePeerAccess);
  if (result != cudaSuccess) {
    /* A handle is a client's word, so no result of it may count as the loss of the GPU. */
    cudaGetLastError();
    return fp8_fail(error, FP8D_UNSUPPORTED, "the daemon cannot open this device memory: %s",
                    cudaGetErrorString(result));
  }
  *bytes = fp8_driver_mapped_bytes(*base);
  if (*bytes && fp8_driver_range_of(*base).ordinal == gpu->ordinal) return FP8D_OK;
  FP8_CUDA(NULL, cudaIpcCloseMemHandle, *base);
  return fp8_fail(error, FP8D_UNSUPPORTED, "this device memory is not on the daemon's GPU");
}

fp8d_status fp8_cuda_import(fp8_backend *backend, const uint8_t handle[FP8_CUDA_HANDLE_BYTES],
                            void **base, size_t *bytes, fp8d_error *error) {
  const fp8_gpu *gpu = fp8_gpu_of(backend);
  cudaIpcMemHandle_t imported;
  memcpy(&imported, handle, sizeof imported);
  fp8_visit visit;
  FP8_TRY(fp8_device_enter(gpu->ordinal, &visit, error));
  const fp8d_status status = open_handle(gpu, imported, base, bytes, error);
  fp8_device_leave(&visit);
  return status;
}

void fp8_cuda_unimport(fp8_backend *backend, void *base) {
  fp8_visit visit;
  fp8_device_enter(fp8_gpu_of(backend)->ordinal, &visit, NULL);
  FP8_CUDA(NULL, cudaIpcCloseMemHandle, base);
  fp8_device_leave(&visit);
}
