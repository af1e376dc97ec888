/* What orders streams of different processes: interprocess events, and counters in host memory.
 *
 * An interprocess event is a page that its processes share. Each record takes the next number, and
 * writes that when its stream gets there. A wait is for the number that was taken last. If the
 * recording process dies first, the wait never ends: NVIDIA documents nothing kinder. */
#include <fcntl.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>
#include <sys/stat.h>
#include <unistd.h>

#include "tests/simulator/runtime/streams.h"

typedef struct handle_content {
  uint64_t inode;
  int pid, fd;
} handle_content;

static void map_page(cudaEvent_t event, int fd) {
  event->shared = mmap(NULL, sizeof *event->shared, PROT_READ | PROT_WRITE, MAP_SHARED, fd, 0);
  if (event->shared == MAP_FAILED) sim_abort("an interprocess event cannot be mapped");
}

void sim_share_event(cudaEvent_t event) {
  event->fd = memfd_create("simulated-event", MFD_CLOEXEC);
  if (event->fd < 0 || ftruncate(event->fd, sizeof *event->shared) != 0)
    sim_abort("an interprocess event cannot be made");
  map_page(event, event->fd);
}

void sim_unshare_event(cudaEvent_t event) {
  if (event->is_imported) return;
  event->shared->is_destroyed = true;
  close(event->fd);
}

static cudaError_t export_event(cudaIpcEventHandle_t *handle, cudaEvent_t event) {
  struct stat file;
  if (event->destroyed) sim_abort("a destroyed event is used");
  if (!event->shared || event->is_imported || fstat(event->fd, &file) != 0)
    return cudaErrorInvalidResourceHandle;
  *handle = (cudaIpcEventHandle_t){{0}};
  memcpy(handle, &(handle_content){file.st_ino, getpid(), event->fd}, sizeof(handle_content));
  return cudaSuccess;
}

cudaError_t cudaIpcGetEventHandle(cudaIpcEventHandle_t *handle, cudaEvent_t event) {
  SIM_CALL(export_event(handle, event));
}

static cudaError_t import_event(cudaEvent_t *event, const cudaIpcEventHandle_t *handle) {
  handle_content content;
  memcpy(&content, handle, sizeof content);
  if (getenv("FP8D_SIM_NO_IPC")) return cudaErrorNotSupported;
  if (content.pid == getpid()) return cudaErrorDeviceUninitialized;
  char path[64];
  struct stat file;
  snprintf(path, sizeof path, "/proc/%d/fd/%d", content.pid, content.fd);
  if (stat(path, &file) != 0 || file.st_ino != content.inode) return cudaErrorInvalidValue;
  const int fd = open(path, O_RDWR | O_CLOEXEC);
  if (fd < 0) return cudaErrorInvalidValue;
  *event = sim_new_event(false);
  (*event)->is_imported = true;
  map_page(*event, fd);
  close(fd);
  return cudaSuccess;
}

cudaError_t cudaIpcOpenEventHandle(cudaEvent_t *event, cudaIpcEventHandle_t handle) {
  SIM_CALL(import_event(event, &handle));
}

sim_count sim_last_record_of(cudaEvent_t event) {
  if (event->shared->is_destroyed) sim_abort("an event is used after its exporter destroyed it");
  return (sim_count){&event->shared->completed, event->shared->recorded};
}

void sim_record_shared(cudaEvent_t event, cudaStream_t stream) {
  const sim_count earlier = sim_last_record_of(event);
  const sim_count next = {earlier.counter, ++event->shared->recorded};
  sim_enqueue(stream, (sim_work){.after.count = earlier, .written = next});
}

static cudaError_t find_counter(cudaStream_t stream, uintptr_t address, sim_count *count) {
  if (stream->graph) sim_abort("a counter in a graph is not simulated");
  if (getenv("FP8D_SIM_ALIASES")) address ^= SIM_ALIAS_BIT;
  memcpy((void *)&count->counter, &address, sizeof address);
  const sim_memory *memory = sim_memory_at((void *)count->counter);
  return memory && !sim_is_on_device(memory) && address % 4 == 0 ? cudaSuccess
                                                                 : cudaErrorInvalidValue;
}

static cudaError_t use_counter(cudaStream_t stream, uintptr_t address, uint32_t value,
                               bool writes) {
  sim_count count = {NULL, value};
  const cudaError_t result = find_counter(stream, address, &count);
  if (result || (!writes && getenv("FP8D_SIM_NO_WAITS"))) return result;
  return sim_enqueue(stream,
                     writes ? (sim_work){.written = count} : (sim_work){.after.count = count});
}

cudaError_t sim_stream_write_value(cudaStream_t stream, uintptr_t address, uint32_t value,
                                   unsigned flags) {
  SIM_CALL(flags ? cudaErrorNotSupported : use_counter(sim_resolve(stream), address, value, true));
}

cudaError_t sim_stream_wait_value(cudaStream_t stream, uintptr_t address, uint32_t value,
                                  unsigned flags) {
  SIM_CALL(flags ? cudaErrorNotSupported : use_counter(sim_resolve(stream), address, value, false));
}
