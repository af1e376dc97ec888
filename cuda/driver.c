#include "cuda/driver.h"

#include <cuda.h>
#include <dlfcn.h>
#include <pthread.h>
#include <stdatomic.h>

static struct {
  CUresult (*get_context)(CUcontext *context);
  CUresult (*set_context)(CUcontext context);
  CUresult (*get_stream_context)(CUstream stream, CUcontext *context);
  CUresult (*swap_capture_mode)(CUstreamCaptureMode *mode);
  CUresult (*get_attributes)(unsigned count, CUpointer_attribute *names, void **values,
                             CUdeviceptr data);
  CUresult (*get_range)(CUdeviceptr *base, size_t *bytes, CUdeviceptr data);
  CUresult (*write_value)(CUstream stream, CUdeviceptr at, uint32_t value, unsigned flags);
  CUresult (*wait_value)(CUstream stream, CUdeviceptr at, uint32_t value, unsigned flags);
} driver;
static atomic_int found_devices;
static pthread_mutex_t starting = PTHREAD_MUTEX_INITIALIZER;

bool cuda_driver_is_fatal(cudaError_t result) {
  switch (result) {
  case cudaErrorECCUncorrectable:
  case cudaErrorNvlinkUncorrectable:
  case cudaErrorIllegalAddress:
  case cudaErrorLaunchTimeout:
  case cudaErrorContextIsDestroyed:
  case cudaErrorAssert:
  case cudaErrorHardwareStackError:
  case cudaErrorIllegalInstruction:
  case cudaErrorMisalignedAddress:
  case cudaErrorInvalidAddressSpace:
  case cudaErrorInvalidPc:
  case cudaErrorLaunchFailure:
  case cudaErrorMpsRpcFailure:
  case cudaErrorMpsClientTerminated:
  case cudaErrorExternalDevice:
#if CUDART_VERSION >= 12080
  case cudaErrorContained:
  case cudaErrorTensorMemoryLeak:
#endif
  case cudaErrorUnknown: return true;
  default: return false;
  }
}

fp8d_status cuda_driver_status(cudaError_t result, const char *call, fp8d_error *error) {
  if (result == cudaSuccess) return FP8D_OK;
  cudaGetLastError(); /* so that no later call reports it again */
  const char *reason = cudaGetErrorString(result);
  if (result == cudaErrorMemoryAllocation)
    return fp8_fail(error, FP8D_NO_MEMORY, "the GPU is out of memory (%s)", call);
  if (cuda_driver_is_fatal(result))
    return fp8_fail(error, FP8D_DEVICE_FAULT,
                    "the GPU faulted, and this process cannot use it again: %s (%s)", reason, call);
  return fp8_fail(error, FP8D_UNAVAILABLE, "the GPU refused %s: %s", call, reason);
}

fp8d_status cuda_fail_foreign_stream(int ordinal, fp8d_error *error) {
  return fp8_fail(error, FP8D_INVALID, "the stream is not one of cuda:%d, which holds the tensors",
                  ordinal);
}

static fp8d_status find(const char *name, void *function, fp8d_error *error) {
  enum cudaDriverEntryPointQueryResult found = cudaDriverEntryPointSuccess;
#if CUDART_VERSION >= 12050
  FP8_TRY(CUDA_CALL(error, cudaGetDriverEntryPointByVersion, name, function, 12000,
                    cudaEnableDefault, &found));
#else
  FP8_TRY(CUDA_CALL(error, cudaGetDriverEntryPoint, name, function, cudaEnableDefault, &found));
#endif
  if (found == cudaDriverEntryPointSuccess) return FP8D_OK;
  return fp8_fail(error, FP8D_UNAVAILABLE, "the NVIDIA driver lacks %s", name);
}

static fp8d_status explain_absence(cudaError_t result, fp8d_error *error) {
  cudaGetLastError();
  int version = 0;
  if (result == cudaSuccess || result == cudaErrorNoDevice)
    return fp8_fail(error, FP8D_UNAVAILABLE, "the NVIDIA driver sees no GPU");
  if (cudaDriverGetVersion(&version) == cudaSuccess && version == 0)
    return fp8_fail(error, FP8D_UNAVAILABLE, "no NVIDIA driver is installed");
  if (result == cudaErrorInsufficientDriver)
    return fp8_fail(error, FP8D_UNAVAILABLE,
                    "the NVIDIA driver is for CUDA %d.%d, but this build needs CUDA %d",
                    version / 1000, version % 1000 / 10, CUDART_VERSION / 1000);
  return fp8_fail(error, FP8D_UNAVAILABLE, "CUDA cannot start: %s", cudaGetErrorString(result));
}

static fp8d_status start(fp8d_error *error) {
  int count = 0;
  const cudaError_t result = cudaGetDeviceCount(&count);
  if (result != cudaSuccess || count == 0) return explain_absence(result, error);
  FP8_TRY(find("cuCtxGetCurrent", &driver.get_context, error));
  FP8_TRY(find("cuCtxSetCurrent", &driver.set_context, error));
  FP8_TRY(find("cuStreamGetCtx", &driver.get_stream_context, error));
  FP8_TRY(find("cuThreadExchangeStreamCaptureMode", &driver.swap_capture_mode, error));
  FP8_TRY(find("cuPointerGetAttributes", &driver.get_attributes, error));
  FP8_TRY(find("cuMemGetAddressRange", &driver.get_range, error));
  FP8_TRY(find("cuStreamWriteValue32", &driver.write_value, error));
  FP8_TRY(find("cuStreamWaitValue32", &driver.wait_value, error));
  found_devices = count;
  return FP8D_OK;
}

fp8d_status cuda_driver_start(int *device_count, fp8d_error *error) {
  fp8d_status status = FP8D_OK;
  if (!found_devices) {
    pthread_mutex_lock(&starting);
    if (!found_devices) status = start(error);
    pthread_mutex_unlock(&starting);
  }
  if (device_count) *device_count = found_devices;
  return status;
}

/* The program may have started CUDA itself. A driver that is loaded but not started has no context.
 */
bool cuda_driver_has_context(void) {
  CUcontext context = NULL;
  if (found_devices) return driver.get_context(&context) == CUDA_SUCCESS && context;
  void *library = dlopen("libcuda.so.1", RTLD_LAZY | RTLD_NOLOAD);
  if (!library) return false;
  CUresult (*get_context)(CUcontext *) = dlsym(library, "cuCtxGetCurrent");
  const bool has_context = get_context && get_context(&context) == CUDA_SUCCESS && context;
  dlclose(library);
  return has_context;
}

/* The context is restored, not the ordinal: a thread that had none reports device 0, and setting
 * that would create a context there. */
fp8d_status cuda_device_enter(int ordinal, cuda_visit *visit, fp8d_error *error) {
  *visit = (cuda_visit){.has_switched = true, .capture_mode = -1};
  driver.get_context(&visit->previous);
  FP8_TRY(CUDA_CALL(error, cudaSetDevice, ordinal));
  /* By default, while any thread captures a graph, waits and allocations fail and ruin it. */
  CUstreamCaptureMode mode = CU_STREAM_CAPTURE_MODE_RELAXED;
  if (driver.swap_capture_mode(&mode) == CUDA_SUCCESS) visit->capture_mode = (int)mode;
  return FP8D_OK;
}

fp8d_status cuda_device_enter_to_queue(int ordinal, cuda_context context, cuda_visit *visit,
                                       fp8d_error *error) {
  *visit = (cuda_visit){.capture_mode = -1};
  driver.get_context(&visit->previous);
  visit->has_switched = visit->previous != context;
  return visit->has_switched ? CUDA_CALL(error, cudaSetDevice, ordinal) : FP8D_OK;
}

void cuda_device_leave(const cuda_visit *visit) {
  if (visit->capture_mode >= 0)
    driver.swap_capture_mode(&(CUstreamCaptureMode){(CUstreamCaptureMode)visit->capture_mode});
  if (visit->has_switched) driver.set_context(visit->previous);
}

cuda_context cuda_driver_context_of(void *stream) {
  cuda_context context = NULL;
  return driver.get_stream_context(stream, &context) == CUDA_SUCCESS ? context : NULL;
}

cuda_memory_range cuda_driver_range_of(const void *data) {
  cuda_memory_range range = {CUDA_MEMORY_UNKNOWN};
  /* The driver writes its booleans in one or four bytes. */
  unsigned type = 0;
  unsigned managed = 0;
  unsigned shareable = 0;
  CUpointer_attribute names[] = {
      CU_POINTER_ATTRIBUTE_MEMORY_TYPE,      CU_POINTER_ATTRIBUTE_IS_MANAGED,
      CU_POINTER_ATTRIBUTE_DEVICE_ORDINAL,   CU_POINTER_ATTRIBUTE_IS_LEGACY_CUDA_IPC_CAPABLE,
      CU_POINTER_ATTRIBUTE_RANGE_START_ADDR, CU_POINTER_ATTRIBUTE_RANGE_SIZE,
      CU_POINTER_ATTRIBUTE_BUFFER_ID};
  void *values[] = {&type,       &managed,     &range.ordinal, &shareable,
                    &range.base, &range.bytes, &range.id};
  const unsigned count = sizeof names / sizeof *names;
  const CUresult result = driver.get_attributes(count, names, values, (uintptr_t)data);
  /* The driver and the runtime number their errors alike. */
  if (result != CUDA_SUCCESS || type == 0)
    return (cuda_memory_range){CUDA_MEMORY_UNKNOWN, .failure = (cudaError_t)result};
  range.kind = type == CU_MEMORYTYPE_HOST ? CUDA_MEMORY_PINNED : CUDA_MEMORY_DEVICE;
  if (managed) range.kind = CUDA_MEMORY_MANAGED;
  range.shareable = shareable && range.kind == CUDA_MEMORY_DEVICE;
  return range;
}

/* 0 if the driver has none. A narrower value fills the low bytes. */
static uint64_t attribute_of(const void *data, CUpointer_attribute name) {
  uint64_t value = 0;
  void *values[] = {&value};
  return driver.get_attributes(1, &name, values, (uintptr_t)data) == CUDA_SUCCESS ? value : 0;
}

bool cuda_driver_reaches(const cuda_memory_range *range, const void *data) {
  if (range->kind == CUDA_MEMORY_PINNED)
    return attribute_of(data, CU_POINTER_ATTRIBUTE_DEVICE_POINTER) == (uintptr_t)data;
  if (range->kind == CUDA_MEMORY_MANAGED || range->shareable) return true;
  return attribute_of(data, CU_POINTER_ATTRIBUTE_MAPPED) != 0;
}

size_t cuda_driver_mapped_bytes(const void *base) {
  CUdeviceptr start_address = 0;
  size_t bytes = 0;
  if (driver.get_range(&start_address, &bytes, (uintptr_t)base) != CUDA_SUCCESS) return 0;
  return bytes - ((uintptr_t)base - start_address);
}

cudaError_t cuda_driver_write_counter(void *stream, void *counter, uint32_t value) {
  return (cudaError_t)driver.write_value(stream, (uintptr_t)counter, value,
                                         CU_STREAM_WRITE_VALUE_DEFAULT);
}

cudaError_t cuda_driver_await_counter(void *stream, void *counter, uint32_t value) {
  return (cudaError_t)driver.wait_value(stream, (uintptr_t)counter, value,
                                        CU_STREAM_WAIT_VALUE_GEQ);
}
