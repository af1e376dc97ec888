/* Devices, errors, failures on demand, and the driver's entry points. */
#include <cuda.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "tests/simulator/runtime/internal.h"

sim_state sim = {.lock = PTHREAD_MUTEX_INITIALIZER,
                 .released = PTHREAD_COND_INITIALIZER,
                 .memory_limit = SIM_DEVICE_BYTES};

static bool configured, has_driver;
static struct {
  int64_t at;
  cudaError_t result;
  const char *call;
} planned;
static struct {
  const char *call;
  cudaError_t result;
} refused;

/* A context is the address of its device's identity. */
static __thread char *context;
static __thread cudaError_t last_error;
static __thread CUstreamCaptureMode capture_mode = CU_STREAM_CAPTURE_MODE_GLOBAL;

static const char *setting(const char *name, const char *otherwise) {
  const char *value = getenv(name);
  return value ? value : otherwise;
}

static void lock(void) {
  pthread_mutex_lock(&sim.lock);
  if (configured) return;
  configured = true;
  const char *devices = setting("FP8D_SIM_DEVICES", "0");
  has_driver = strcmp(devices, "no-driver") != 0;
  snprintf(sim.identities, sizeof sim.identities, "%s", has_driver ? devices : "");
  sim.device_count = (int)strlen(sim.identities);
  sim.seed = strtoull(setting("FP8D_SIM_SEED", "1"), NULL, 10);
}

static void unlock(void) { pthread_mutex_unlock(&sim.lock); }

static bool ruins_capture(const char *call) {
  static const char *const unsafe[] = {"Malloc", "Free", "Host", "Synchronize", "Query", "Ipc"};
  if (!sim.capture_is_strict || capture_mode == CU_STREAM_CAPTURE_MODE_RELAXED) return false;
  if (strstr(call, "Async")) return false;
  for (size_t i = 0; i < sizeof unsafe / sizeof *unsafe; i++)
    if (strstr(call, unsafe[i])) return true;
  return false;
}

cudaError_t sim_begin(const char *call) {
  lock();
  sim.counts.traced++;
  if (ruins_capture(call)) sim_abort("a call ruins the capture of a graph");
  if (!has_driver) return cudaErrorInsufficientDriver;
  if (sim.device_count == 0) return cudaErrorNoDevice;
  if (refused.call && strcmp(call, refused.call) == 0) return refused.result;
  /* Choosing a device asks nothing of its context, so it need not notice a fault. */
  if (++sim.counts.calls != planned.at) return strcmp(call, "cudaSetDevice") ? sim.fault : 0;
  planned.call = call;
  return planned.result;
}

cudaError_t sim_end(cudaError_t result) {
  unlock();
  if (result != cudaSuccess && result != cudaErrorNotReady) last_error = result;
  return result;
}

void sim_abort(const char *rule) {
  fprintf(stderr, "simulated CUDA runtime: %s\n", rule);
  abort();
}

void sim_note_host_wait(void) {
  if (sim.forbids_host_waits) sim_abort("the host waits for the GPU");
  sim.counts.host_waits++;
}

uint64_t sim_random(void) {
  sim.seed = sim.seed * 6364136223846793005ULL + 1442695040888963407ULL;
  return (sim.seed ^ sim.seed >> 29) * 0xBF58476D1CE4E5B9ULL >> 32;
}

int sim_current_device(void) {
  if (!context) context = sim.identities;
  const int ordinal = (int)(context - sim.identities);
  sim.counts.contexts |= 1 << ordinal;
  return ordinal;
}

#define LOCKED(statement)                                                                          \
  do {                                                                                             \
    lock();                                                                                        \
    statement;                                                                                     \
    unlock();                                                                                      \
  } while (0)

void sim_seed(uint64_t seed) { LOCKED(sim.seed = seed); }
void sim_forbid_host_waits(bool forbidden) { LOCKED(sim.forbids_host_waits = forbidden); }
void sim_allow_freeing_open_memory(void) { LOCKED(sim.allows_freeing_open = true); }
void sim_poison(void) { LOCKED(sim.poison_next = true); }
void sim_corrupt_download(int64_t nth) { LOCKED(sim.corrupt_in = nth); }
void sim_limit_free_memory(int64_t bytes) {
  LOCKED(sim.memory_limit = sim.counts.device_bytes + bytes);
}

void sim_drop_waits(int64_t first, int64_t period) {
  LOCKED(sim.first_dropped_wait = sim.counts.waits + first; sim.dropped_wait_period = period);
}

void sim_fail_call(int64_t nth, cudaError_t result) {
  LOCKED(planned.at = sim.counts.calls + nth; planned.result = result; planned.call = NULL);
}

void sim_refuse(const char *call, cudaError_t result) {
  LOCKED(refused.call = call; refused.result = result);
}

const char *sim_failed_call(void) {
  const char *call;
  LOCKED(call = planned.call);
  return call;
}

sim_counts sim_read_counts(void) {
  sim_counts counts;
  LOCKED(counts = sim.counts);
  return counts;
}

cudaError_t cudaGetLastError(void) {
  const cudaError_t result = last_error;
  last_error = cudaSuccess;
  return result;
}

const char *cudaGetErrorString(cudaError_t error) {
  switch (error) {
  case cudaErrorInvalidValue: return "invalid argument";
  case cudaErrorMemoryAllocation: return "out of memory";
  case cudaErrorIllegalAddress: return "an illegal memory access was encountered";
  case cudaErrorInvalidResourceHandle: return "invalid resource handle";
  case cudaErrorNoKernelImageForDevice: return "no kernel image is available";
  default: return "simulated failure";
  }
}

cudaError_t cudaDriverGetVersion(int *driverVersion) {
  LOCKED(*driverVersion = has_driver ? CUDART_VERSION : 0);
  return cudaSuccess;
}

static cudaError_t give(int *to, int value) {
  *to = value;
  return cudaSuccess;
}

cudaError_t cudaGetDeviceCount(int *count) { SIM_CALL(give(count, sim.device_count)); }

cudaError_t cudaGetDevice(int *device) {
  SIM_CALL(give(device, context ? (int)(context - sim.identities) : 0));
}

static cudaError_t set_device(int device) {
  if (device < 0 || device >= sim.device_count) return cudaErrorInvalidDevice;
  context = &sim.identities[device];
  sim_current_device();
  return cudaSuccess;
}

cudaError_t cudaSetDevice(int device) { SIM_CALL(set_device(device)); }

static cudaError_t describe(struct cudaDeviceProp *properties, int device) {
  if (device < 0 || device >= sim.device_count) return cudaErrorInvalidDevice;
  *properties = (struct cudaDeviceProp){
      .name = "Simulated GPU", .totalGlobalMem = SIM_DEVICE_BYTES, .multiProcessorCount = 2};
  properties->major = (int)strtol(setting("FP8D_SIM_MAJOR", "9"), NULL, 10);
  const char *mib = getenv("FP8D_SIM_MIB");
  if (mib) properties->totalGlobalMem = strtoull(mib, NULL, 10) << 20;
  memset(&properties->uuid, sim.identities[device], sizeof properties->uuid);
  return cudaSuccess;
}

cudaError_t cudaGetDeviceProperties(struct cudaDeviceProp *prop, int device) {
  SIM_CALL(describe(prop, device));
}

cudaError_t cudaDeviceGetStreamPriorityRange(int *leastPriority, int *greatestPriority) {
  *leastPriority = 0;
  SIM_CALL(give(greatestPriority, -5));
}

static CUresult get_context(CUcontext *current) {
  LOCKED(sim.counts.traced++);
  *current = (CUcontext)context;
  return CUDA_SUCCESS;
}

static CUresult set_context(CUcontext current) {
  LOCKED(sim.counts.traced++);
  context = (char *)current;
  return CUDA_SUCCESS;
}

static CUresult get_stream_context(CUstream stream, CUcontext *owner) {
  if (!context && (uintptr_t)stream <= 2) return CUDA_ERROR_INVALID_CONTEXT;
  LOCKED(sim.counts.traced++; *owner = (CUcontext)&sim.identities[sim_device_of(stream)]);
  return CUDA_SUCCESS;
}

static CUresult swap_capture_mode(CUstreamCaptureMode *mode) {
  LOCKED(sim.counts.traced++);
  const CUstreamCaptureMode previous = capture_mode;
  capture_mode = *mode;
  *mode = previous;
  return CUDA_SUCCESS;
}

cudaError_t cudaThreadExchangeStreamCaptureMode(enum cudaStreamCaptureMode *mode) {
  CUstreamCaptureMode swapped = (CUstreamCaptureMode)*mode;
  swap_capture_mode(&swapped);
  *mode = (enum cudaStreamCaptureMode)swapped;
  return cudaSuccess;
}

static const sim_memory *memory_at(CUdeviceptr address) {
  void *data;
  memcpy((void *)&data, &address, sizeof data);
  return sim_memory_at(data);
}

static void give_attribute(const sim_memory *memory, CUdeviceptr address, CUpointer_attribute name,
                           void *value) {
  switch (name) {
  case CU_POINTER_ATTRIBUTE_MAPPED:
    *(bool *)value = address - (uintptr_t)memory->base < memory->bytes - memory->unmapped;
    break;
  case CU_POINTER_ATTRIBUTE_DEVICE_POINTER:
    if (memory->kind == SIM_REGISTERED && getenv("FP8D_SIM_ALIASES")) address ^= SIM_ALIAS_BIT;
    *(CUdeviceptr *)value = context ? address : 0;
    break;
  case CU_POINTER_ATTRIBUTE_MEMORY_TYPE:
    *(unsigned *)value = sim_is_on_device(memory) ? CU_MEMORYTYPE_DEVICE : CU_MEMORYTYPE_HOST;
    break;
  case CU_POINTER_ATTRIBUTE_IS_MANAGED: *(bool *)value = false; break;
  case CU_POINTER_ATTRIBUTE_DEVICE_ORDINAL: *(int *)value = memory->ordinal; break;
  case CU_POINTER_ATTRIBUTE_IS_LEGACY_CUDA_IPC_CAPABLE:
    *(bool *)value = memory->kind == SIM_DEVICE;
    break;
  case CU_POINTER_ATTRIBUTE_RANGE_START_ADDR: *(char **)value = memory->base; break;
  case CU_POINTER_ATTRIBUTE_RANGE_SIZE: *(size_t *)value = memory->bytes; break;
  case CU_POINTER_ATTRIBUTE_BUFFER_ID: *(uint64_t *)value = memory->id; break;
  default: sim_abort("this pointer attribute is not simulated");
  }
}

static CUresult get_attributes(unsigned count, CUpointer_attribute *names, void **values,
                               CUdeviceptr address) {
  lock();
  sim.counts.traced++;
  const CUresult result = (CUresult)sim.fault;
  const sim_memory *memory = result ? NULL : memory_at(address);
  for (unsigned i = 0; memory && i < count; i++)
    give_attribute(memory, address, names[i], values[i]);
  unlock();
  return result;
}

static CUresult get_range(CUdeviceptr *base, size_t *bytes, CUdeviceptr address) {
  if (!context) return CUDA_ERROR_INVALID_CONTEXT;
  lock();
  sim.counts.traced++;
  const sim_memory *memory = memory_at(address);
  if (memory) {
    *base = (uintptr_t)memory->base;
    *bytes = memory->bytes;
  }
  unlock();
  return memory ? CUDA_SUCCESS : CUDA_ERROR_NOT_FOUND;
}

static cudaError_t find_entry(const char *name, void **function,
                              enum cudaDriverEntryPointQueryResult *found) {
  *function = NULL;
  if (strcmp(name, "cuCtxGetCurrent") == 0) *function = (void *)get_context;
  if (strcmp(name, "cuCtxSetCurrent") == 0) *function = (void *)set_context;
  if (strcmp(name, "cuStreamGetCtx") == 0) *function = (void *)get_stream_context;
  if (strcmp(name, "cuThreadExchangeStreamCaptureMode") == 0) *function = (void *)swap_capture_mode;
  if (strcmp(name, "cuPointerGetAttributes") == 0) *function = (void *)get_attributes;
  if (strcmp(name, "cuMemGetAddressRange") == 0) *function = (void *)get_range;
  if (strcmp(name, "cuStreamWriteValue32") == 0) *function = (void *)sim_stream_write_value;
  if (strcmp(name, "cuStreamWaitValue32") == 0) *function = (void *)sim_stream_wait_value;
  *found = *function ? cudaDriverEntryPointSuccess : cudaDriverEntryPointSymbolNotFound;
  return cudaSuccess;
}

#if CUDART_VERSION >= 12050
cudaError_t cudaGetDriverEntryPointByVersion(const char *symbol, void **funcPtr,
                                             unsigned cudaVersion, unsigned long long flags,
                                             enum cudaDriverEntryPointQueryResult *driverStatus) {
  (void)cudaVersion, (void)flags;
  SIM_CALL(find_entry(symbol, funcPtr, driverStatus));
}
#else
cudaError_t cudaGetDriverEntryPoint(const char *symbol, void **funcPtr, unsigned long long flags,
                                    enum cudaDriverEntryPointQueryResult *driverStatus) {
  (void)flags;
  SIM_CALL(find_entry(symbol, funcPtr, driverStatus));
}
#endif
