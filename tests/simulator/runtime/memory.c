/* Device, pinned and shared memory. An allocation ends at a guard page, as nearly as its alignment
 * allows, and moves into a memfd when it is first exported. */
#include <fcntl.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/file.h>
#include <sys/mman.h>
#include <sys/stat.h>
#include <unistd.h>

#include "tests/simulator/runtime/internal.h"

enum { ALIGNMENT = 256, GARBAGE_BYTES = 256 << 10, READ_WRITE = PROT_READ | PROT_WRITE };

static sim_memory *memories;
static uint64_t last_id;

/* A protection key hides device memory from one thread, at no cost. Without one, every allocation
 * is remapped. */
static int key = -1;

__attribute__((constructor)) static void take_key(void) {
  key = pkey_alloc(0, PKEY_DISABLE_ACCESS);
}

void sim_expose_memory(bool exposed) {
  if (key >= 0) {
    pkey_set(key, exposed ? 0 : PKEY_DISABLE_ACCESS);
    return;
  }
  for (const sim_memory *memory = memories; memory; memory = memory->next)
    if (sim_is_on_device(memory))
      mprotect(memory->pages, memory->page_bytes, exposed ? READ_WRITE : PROT_NONE);
}

static void hide(const sim_memory *memory) {
  if (key >= 0)
    pkey_mprotect(memory->pages, memory->page_bytes, READ_WRITE, key);
  else
    mprotect(memory->pages, memory->page_bytes, PROT_NONE);
}

sim_memory *sim_memory_at(const void *data) {
  sim_memory *memory = memories;
  while (memory && (uintptr_t)data - (uintptr_t)memory->base >= memory->bytes)
    memory = memory->next;
  return memory;
}

static size_t round_up(size_t bytes, size_t unit) { return (bytes + unit - 1) / unit * unit; }

static sim_memory *remember(sim_memory_kind kind, void *base, size_t bytes) {
  sim_memory *memory = malloc(sizeof *memory);
  if (!memory) sim_abort("the host is out of memory");
  *memory = (sim_memory){memories, kind, base, .bytes = bytes, .fd = -1, .id = ++last_id};
  memory->ordinal = sim_current_device();
  sim.counts.live++;
  return memories = memory;
}

static sim_memory *map(sim_memory_kind kind, size_t bytes) {
  const size_t page = (size_t)getpagesize();
  const size_t page_bytes = round_up(bytes, page);
  char *guard = mmap(NULL, page_bytes + 2 * page, PROT_NONE,
                     MAP_PRIVATE | MAP_ANONYMOUS | MAP_NORESERVE, -1, 0);
  if (guard == MAP_FAILED || mprotect(guard + page, page_bytes, READ_WRITE) != 0)
    sim_abort("the host is out of memory");
  sim_memory *memory =
      remember(kind, guard + page + page_bytes - round_up(bytes, ALIGNMENT), bytes);
  memory->pages = guard + page;
  memory->page_bytes = page_bytes;
  return memory;
}

static void forget(sim_memory *memory) {
  sim_memory **link = &memories;
  while (*link != memory) link = &(*link)->next;
  *link = memory->next;
  const size_t page = (size_t)getpagesize();
  if (memory->pages) munmap(memory->pages - page, memory->page_bytes + 2 * page);
  if (memory->fd >= 0) close(memory->fd);
  sim.counts.live--;
  free(memory);
}

static cudaError_t allocate(sim_memory_kind kind, void **data, size_t bytes) {
  sim.counts.allocations++;
  if (kind != SIM_PINNED) {
    if (bytes > (size_t)(sim.memory_limit - sim.counts.device_bytes))
      return cudaErrorMemoryAllocation;
    sim.counts.device_bytes += (int64_t)bytes;
  }
  const sim_memory *memory = map(kind, bytes);
  memset(memory->base, 0xCD, bytes < GARBAGE_BYTES ? bytes : GARBAGE_BYTES);
  if (kind != SIM_PINNED) hide(memory);
  *data = memory->base;
  return cudaSuccess;
}

/* The real calls wait for the device, which would hide a release that came too early. */
static cudaError_t release(void *data, sim_memory_kind first, sim_memory_kind last) {
  sim_memory *memory = sim_memory_at(data);
  if (!memory || memory->base != data || memory->kind < first || memory->kind > last) {
    if (first == SIM_REGISTERED) return cudaErrorHostMemoryNotRegistered;
    sim_abort("memory is released that was not allocated that way");
  }
  sim_note_host_wait();
  sim_check_unused(memory);
  if (memory->kind == SIM_IMPORTED && --memory->opened > 0) return cudaSuccess;
  if (memory->kind == SIM_DEVICE && memory->fd >= 0 && flock(memory->fd, LOCK_EX | LOCK_NB) != 0 &&
      (!sim.allows_freeing_open || ftruncate(memory->fd, 0) != 0))
    sim_abort("device memory is freed while another process has it open");
  if (memory->kind <= SIM_POOLED) sim.counts.device_bytes -= (int64_t)memory->bytes;
  sim.counts.allocations++;
  forget(memory);
  return cudaSuccess;
}

cudaError_t cudaMalloc(void **devPtr, size_t size) { SIM_CALL(allocate(SIM_DEVICE, devPtr, size)); }

cudaError_t cudaMallocAsync(void **devPtr, size_t size, cudaStream_t hStream) {
  (void)hStream;
  SIM_CALL(allocate(SIM_POOLED, devPtr, size));
}

void sim_unmap_end(void *data, size_t bytes) {
  pthread_mutex_lock(&sim.lock);
  sim_memory_at(data)->unmapped = bytes;
  pthread_mutex_unlock(&sim.lock);
}

void sim_release_pooled(sim_memory *memory) {
  sim.counts.device_bytes -= (int64_t)memory->bytes;
  sim.counts.allocations++;
  forget(memory);
}

cudaError_t cudaFree(void *devPtr) { SIM_RELEASE(release(devPtr, SIM_DEVICE, SIM_POOLED)); }

cudaError_t cudaHostAlloc(void **pHost, size_t size, unsigned flags) {
  (void)flags;
  SIM_CALL(allocate(SIM_PINNED, pHost, size));
}

cudaError_t cudaFreeHost(void *ptr) { SIM_RELEASE(release(ptr, SIM_PINNED, SIM_PINNED)); }

static cudaError_t register_host(char *data, size_t bytes) {
  if (bytes == 0) return cudaErrorInvalidValue;
  if (sim_memory_at(data) || sim_memory_at(data + bytes - 1))
    return cudaErrorHostMemoryAlreadyRegistered;
  remember(SIM_REGISTERED, data, bytes);
  return cudaSuccess;
}

cudaError_t cudaHostRegister(void *ptr, size_t size, unsigned flags) {
  (void)flags;
  SIM_CALL(register_host(ptr, size));
}

cudaError_t cudaHostUnregister(void *ptr) {
  SIM_RELEASE(release(ptr, SIM_REGISTERED, SIM_REGISTERED));
}

static cudaError_t address_on_device(void **on_device, char *data) {
  const sim_memory *memory = sim_memory_at(data);
  if (!memory || sim_is_on_device(memory)) return cudaErrorInvalidValue;
  uintptr_t address = (uintptr_t)data;
  if (memory->kind == SIM_REGISTERED && getenv("FP8D_SIM_ALIASES")) address ^= SIM_ALIAS_BIT;
  memcpy((void *)on_device, &address, sizeof address);
  return cudaSuccess;
}

cudaError_t cudaHostGetDevicePointer(void **pDevice, void *pHost, unsigned flags) {
  SIM_CALL(flags ? cudaErrorInvalidValue : address_on_device(pDevice, pHost));
}

/* No memory is reused here, so a pool's settings change nothing. */
cudaError_t cudaDeviceGetDefaultMemPool(cudaMemPool_t *memPool, int device) {
  *memPool = NULL;
  SIM_CALL(device < sim.device_count ? cudaSuccess : cudaErrorInvalidDevice);
}

cudaError_t cudaMemPoolSetAttribute(cudaMemPool_t memPool, enum cudaMemPoolAttr attr, void *value) {
  (void)memPool, (void)attr;
  SIM_CALL(value ? cudaSuccess : cudaErrorInvalidValue);
}

typedef struct handle_content {
  uint64_t inode, bytes;
  int pid, fd;
  char identity;
} handle_content;

static void map_file(sim_memory *memory, int fd) {
  struct stat file;
  if (fstat(fd, &file) != 0 || mmap(memory->pages, memory->page_bytes, READ_WRITE,
                                    MAP_SHARED | MAP_FIXED, fd, 0) == MAP_FAILED)
    sim_abort("shared device memory cannot be mapped");
  memory->fd = fd;
  memory->inode = file.st_ino;
  hide(memory);
}

static cudaError_t export_memory(cudaIpcMemHandle_t *handle, const void *data) {
  sim_memory *memory = sim_memory_at(data);
  if (!memory || memory->kind != SIM_DEVICE) return cudaErrorInvalidValue;
  sim.counts.exports++;
  if (memory->fd < 0) {
    const int fd = memfd_create("simulated-gpu", MFD_CLOEXEC);
    sim_expose_memory(true);
    if (fd < 0 || write(fd, memory->pages, memory->page_bytes) != (ssize_t)memory->page_bytes)
      sim_abort("device memory cannot be moved to a memfd");
    sim_expose_memory(false);
    map_file(memory, fd);
  }
  const handle_content content = {memory->inode, memory->bytes, getpid(), memory->fd,
                                  sim.identities[memory->ordinal]};
  *handle = (cudaIpcMemHandle_t){{0}};
  memcpy(handle, &content, sizeof content);
  return cudaSuccess;
}

cudaError_t cudaIpcGetMemHandle(cudaIpcMemHandle_t *handle, void *devPtr) {
  SIM_CALL(export_memory(handle, devPtr));
}

/* The lock on the file tells its owner that it is open here. */
static cudaError_t import_memory(void **data, const cudaIpcMemHandle_t *handle) {
  handle_content content;
  memcpy(&content, handle, sizeof content);
  if (getenv("FP8D_SIM_NO_IPC")) return cudaErrorNotSupported;
  if (content.pid == getpid() || content.identity != sim.identities[sim_current_device()])
    return cudaErrorInvalidResourceHandle;
  sim_memory *memory = memories;
  while (memory && !(memory->kind == SIM_IMPORTED && memory->inode == content.inode))
    memory = memory->next;
  if (!memory) {
    char path[64];
    struct stat file;
    snprintf(path, sizeof path, "/proc/%d/fd/%d", content.pid, content.fd);
    if (stat(path, &file) != 0 || file.st_ino != content.inode) return cudaErrorInvalidValue;
    const int fd = open(path, O_RDWR | O_CLOEXEC);
    if (fd < 0 || flock(fd, LOCK_SH) != 0) sim_abort("shared device memory cannot be opened");
    memory = map(SIM_IMPORTED, content.bytes);
    map_file(memory, fd);
  }
  memory->opened++;
  *data = memory->base;
  return cudaSuccess;
}

cudaError_t cudaIpcOpenMemHandle(void **devPtr, cudaIpcMemHandle_t handle, unsigned flags) {
  (void)flags;
  SIM_CALL(import_memory(devPtr, &handle));
}

cudaError_t cudaIpcCloseMemHandle(void *devPtr) {
  SIM_RELEASE(release(devPtr, SIM_IMPORTED, SIM_IMPORTED));
}
