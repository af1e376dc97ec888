/* Device memory between processes: a client's own allocations and copies, and CUDA IPC. */
#include "cuda/device.h"

_Static_assert(sizeof(cudaIpcMemHandle_t) == CUDA_HANDLE_BYTES, "handles are on the wire");

fp8d_status cuda_find_device(const uint8_t uuid[16], int *ordinal, size_t *bytes,
                             fp8d_error *error) {
  int count = 0;
  FP8_TRY(cuda_driver_start(&count, error));
  for (*ordinal = 0; *ordinal < count; ++*ordinal) {
    struct cudaDeviceProp device;
    FP8_TRY(CUDA_CALL(error, cudaGetDeviceProperties, &device, *ordinal));
    *bytes = device.totalGlobalMem;
    if (memcmp(&device.uuid, uuid, sizeof device.uuid) == 0) return FP8D_OK;
  }
  return fp8_fail(error, FP8D_NOT_FOUND, "this process cannot see the daemon's GPU");
}

int cuda_device_in_use(void) {
  int ordinal;
  if (!cuda_driver_has_context() || cuda_driver_start(NULL, NULL) != FP8D_OK) return -1;
  return CUDA_CALL(NULL, cudaGetDevice, &ordinal) == FP8D_OK ? ordinal : -1;
}

/* Also waits if queueing failed, or the first wait did: the caller may free the memory next. */
static fp8d_status await_queued(fp8d_status queued, fp8d_error *error) {
  if (queued == FP8D_OK) queued = CUDA_CALL(error, cudaStreamSynchronize, cudaStreamPerThread);
  if (queued != FP8D_OK) CUDA_CALL(NULL, cudaStreamSynchronize, cudaStreamPerThread);
  return queued;
}

static fp8d_status zero(void *data, size_t bytes, fp8d_error *error) {
  return await_queued(CUDA_CALL(error, cudaMemsetAsync, data, 0, bytes, cudaStreamPerThread),
                      error);
}

fp8d_status cuda_zero(int ordinal, void *data, size_t bytes, fp8d_error *error) {
  cuda_visit visit;
  FP8_TRY(cuda_device_enter(ordinal, &visit, error));
  const fp8d_status status = zero(data, bytes, error);
  cuda_device_leave(&visit);
  return status;
}

static fp8d_status allocate_zeros(size_t bytes, void **data, fp8d_error *error) {
  FP8_TRY(CUDA_CALL(error, cudaMalloc, data, bytes));
  const fp8d_status status = zero(*data, bytes, error);
  if (status != FP8D_OK) CUDA_CALL(NULL, cudaFree, *data);
  return status;
}

fp8d_status cuda_alloc(int ordinal, size_t bytes, void **data, fp8d_error *error) {
  FP8_TRY(cuda_driver_start(NULL, error));
  if (ordinal < 0) FP8_TRY(CUDA_CALL(error, cudaGetDevice, &ordinal));
  cuda_visit visit;
  FP8_TRY(cuda_device_enter(ordinal, &visit, error));
  const fp8d_status status = allocate_zeros(bytes ? bytes : 1, data, error);
  cuda_device_leave(&visit);
  return status;
}

void cuda_free(void *data) {
  cuda_visit visit;
  cuda_device_enter(cuda_driver_range_of(data).ordinal, &visit, NULL);
  CUDA_CALL(NULL, cudaFree, data);
  cuda_device_leave(&visit);
}

static fp8d_status copy(void *to, const void *from, size_t bytes, const void *device_side,
                        fp8d_error *error) {
  if (bytes == 0) return FP8D_OK;
  cuda_allocation allocation;
  FP8_TRY(cuda_locate(device_side, bytes, &allocation, error));
  cuda_visit visit;
  FP8_TRY(cuda_device_enter(allocation.ordinal, &visit, error));
  const fp8d_status status = await_queued(
      CUDA_CALL(error, cudaMemcpyAsync, to, from, bytes, cudaMemcpyDefault, cudaStreamPerThread),
      error);
  cuda_device_leave(&visit);
  return status;
}

fp8d_status cuda_upload(void *to, const void *from, size_t bytes, fp8d_error *error) {
  return copy(to, from, bytes, to, error);
}

fp8d_status cuda_download(void *to, const void *from, size_t bytes, fp8d_error *error) {
  return copy(to, from, bytes, from, error);
}

fp8d_status cuda_export(const cuda_allocation *allocation, uint8_t handle[CUDA_HANDLE_BYTES],
                        fp8d_error *error) {
  cuda_visit visit;
  FP8_TRY(cuda_device_enter(allocation->ordinal, &visit, error));
  cudaIpcMemHandle_t exported = {{0}};
  const fp8d_status status = CUDA_CALL(error, cudaIpcGetMemHandle, &exported, allocation->base);
  cuda_device_leave(&visit);
  memcpy(handle, &exported, sizeof exported);
  return status;
}

static fp8d_status open_handle(const cuda_backend *gpu, cudaIpcMemHandle_t handle, void **base,
                               size_t *bytes, fp8d_error *error) {
  const cudaError_t result = cudaIpcOpenMemHandle(base, handle, cudaIpcMemLazyEnablePeerAccess);
  if (result != cudaSuccess) {
    /* A handle is a client's word, so no result of it may count as the loss of the GPU. */
    cudaGetLastError();
    return fp8_fail(error, FP8D_UNSUPPORTED, "the daemon cannot open this device memory: %s",
                    cudaGetErrorString(result));
  }
  *bytes = cuda_driver_mapped_bytes(*base);
  if (*bytes && cuda_driver_range_of(*base).ordinal == gpu->ordinal) return FP8D_OK;
  CUDA_CALL(NULL, cudaIpcCloseMemHandle, *base);
  return fp8_fail(error, FP8D_UNSUPPORTED, "this device memory is not on the daemon's GPU");
}

fp8d_status cuda_import(fp8_backend *backend, const uint8_t handle[CUDA_HANDLE_BYTES], void **base,
                        size_t *bytes, fp8d_error *error) {
  const cuda_backend *gpu = cuda_of(backend);
  cudaIpcMemHandle_t imported;
  memcpy(&imported, handle, sizeof imported);
  cuda_visit visit;
  FP8_TRY(cuda_device_enter(gpu->ordinal, &visit, error));
  const fp8d_status status = open_handle(gpu, imported, base, bytes, error);
  cuda_device_leave(&visit);
  return status;
}

void cuda_unimport(fp8_backend *backend, void *base) {
  cuda_visit visit;
  cuda_device_enter(cuda_of(backend)->ordinal, &visit, NULL);
  CUDA_CALL(NULL, cudaIpcCloseMemHandle, base);
  cuda_device_leave(&visit);
}
