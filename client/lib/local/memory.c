#include "client/lib/local/memory.h"

#include <errno.h>
#include <fcntl.h>
#include <stdlib.h>
#include <sys/mman.h>
#include <sys/resource.h>
#include <sys/sysinfo.h>
#include <unistd.h>

#include "core/validate.h"
#include "proto/envelope.h"
#include "proto/mapping.h"

#ifndef MADV_COLLAPSE
#define MADV_COLLAPSE 25 /* Linux 6.1 */
#endif

enum { SMALL_ALLOCATION = PROTO_HUGE_PAGE / 16 };

/* The index of the first region that starts at or below `data`, or the count. */
static size_t index_at(const client_local_memory *memory, const char *data) {
  size_t low = 0;
  for (size_t high = memory->count; low < high;) {
    const size_t middle = low + (high - low) / 2;
    if (memory->regions[middle]->data > data)
      low = middle + 1;
    else
      high = middle;
  }
  return low;
}

bool client_local_memory_has(const client_local_memory *memory, const void *data) {
  const size_t index = index_at(memory, data);
  return index < memory->count &&
         (uintptr_t)data - (uintptr_t)memory->regions[index]->data < memory->regions[index]->size;
}

uint32_t client_local_memory_find(void *memory, const fp8d_tensor *tensor, uint64_t *offset) {
  const client_local_memory *own = memory;
  const size_t index = index_at(own, tensor->data);
  if (tensor->place != FP8D_HOST || index == own->count) return 0;
  const client_local_region *region = own->regions[index];
  const uint64_t start = (uintptr_t)tensor->data - (uintptr_t)region->data;
  if (start > region->size || (uint64_t)fp8_tensor_bytes(tensor) > region->size - start) return 0;
  *offset = start;
  return region->number;
}

static fp8d_status share(client_local_memory *memory, client_local_region *region,
                         const client_call *call, fp8d_error *error) {
  Fp8d__V1__AddRegion addition = FP8D__V1__ADD_REGION__INIT;
  addition.offset = region->offset;
  addition.size = region->size;
  addition.is_spare = region->is_spare;
  const Fp8d__V1__Request request = proto_add_region_request(&addition);
  const Fp8d__V1__Result *result;
  region->number = 0;
  FP8_TRY(client_local_link_ask(memory->link, &request, memory->fd, call, &result, error));
  region->number = result->region;
  return FP8D_OK;
}

void client_local_unshare(client_local_link *link, uint32_t number) {
  Fp8d__V1__ReleaseRegion release = FP8D__V1__RELEASE_REGION__INIT;
  release.region = number;
  Fp8d__V1__Request request = FP8D__V1__REQUEST__INIT;
  request.body_case = FP8D__V1__REQUEST__BODY_RELEASE_REGION;
  request.release_region = &release;
  const client_call call = {.deadline_ns = fp8_now_ns() + link->connect_ms * 1000000};
  const Fp8d__V1__Result *result;
  client_local_link_ask(link, &request, -1, &call, &result, NULL);
}

fp8d_status client_local_memory_reshare(client_local_memory *memory, const client_call *call,
                                        fp8d_error *error) {
  for (size_t i = 0; i < memory->count; i++) {
    const fp8d_status status = share(memory, memory->regions[i], call, error);
    if (memory->link->fd < 0) return status;
  }
  return FP8D_OK;
}

/* A memfd is sparse, so the kernel would grant what it can never back. Growing one past the limit
 * on file sizes would raise SIGXFSZ. */
static bool could_grow(const client_local_memory *memory, size_t size) {
  struct sysinfo system;
  struct rlimit largest;
  errno = ENOMEM;
  if (sysinfo(&system) == 0 && size / system.mem_unit > system.totalram + system.totalswap)
    return false;
  errno = EFBIG;
  return getrlimit(RLIMIT_FSIZE, &largest) != 0 || memory->file_size + size <= largest.rlim_cur;
}

static bool open_memfd(client_local_memory *memory) {
  if (memory->fd < 0) memory->fd = memfd_create("fp8d", MFD_CLOEXEC | MFD_ALLOW_SEALING);
  return memory->fd >= 0 && fcntl(memory->fd, F_ADD_SEALS, F_SEAL_SHRINK) == 0;
}

/* Kernels that are bound by memory lose speed on small pages. Most hosts give a memfd huge pages
 * only by a collapse, which needs a page in each and commits them all. A region of a good part of
 * the host's memory is left sparse. */
static void use_huge_pages(const client_local_region *region) {
  const size_t whole = region->size / PROTO_HUGE_PAGE * PROTO_HUGE_PAGE;
  struct sysinfo system;
  if (sysinfo(&system) != 0 || whole / system.mem_unit > system.totalram / 4) return;
  for (size_t at = 0; at < whole; at += PROTO_HUGE_PAGE) region->data[at] = 0;
  madvise(region->data, whole, MADV_COLLAPSE);
}

/* Offsets are never used twice, so new memory is zero whatever became of the old. */
static bool map_region(client_local_memory *memory, client_local_region *region) {
  const size_t span = (region->size + PROTO_HUGE_PAGE - 1) / PROTO_HUGE_PAGE * PROTO_HUGE_PAGE;
  region->offset = memory->file_size;
  if (!open_memfd(memory) || !could_grow(memory, span) ||
      ftruncate(memory->fd, (off_t)(region->offset + span)) != 0)
    return false;
  memory->file_size += span;
  region->data = proto_map_memfd(memory->fd, region->offset, region->size);
  if (region->data && region->size > PROTO_HUGE_PAGE) use_huge_pages(region);
  return region->data != NULL;
}

static bool make_room(client_local_memory *memory) {
  if (memory->count < memory->capacity) return true;
  const size_t capacity = 2 * memory->capacity + 8;
  client_local_region **regions =
      reallocarray(memory->regions, capacity, sizeof(client_local_region *));
  if (!regions) return false;
  memory->regions = regions;
  memory->capacity = capacity;
  return true;
}

fp8d_status client_local_region_map(client_local_memory *memory, size_t size,
                                    client_local_region *region, fp8d_error *error) {
  const size_t page = (size_t)getpagesize();
  *region = (client_local_region){.size = (size + page - 1) / page * page};
  if (map_region(memory, region)) return FP8D_OK;
  region->size = 0;
  return fp8_fail(error, FP8D_NO_MEMORY, "cannot get %zu bytes of shared memory: %s", size,
                  strerror(errno));
}

static void discard_content(const client_local_memory *memory, const client_local_region *region) {
  fallocate(memory->fd, FALLOC_FL_PUNCH_HOLE | FALLOC_FL_KEEP_SIZE, (off_t)region->offset,
            (off_t)((region->size + PROTO_HUGE_PAGE - 1) / PROTO_HUGE_PAGE * PROTO_HUGE_PAGE));
}

void client_local_region_unmap(const client_local_memory *memory,
                               const client_local_region *region) {
  munmap(region->data, region->size);
  discard_content(memory, region);
}

static void free_region(client_local_memory *memory, client_local_region *region) {
  if (region->number) client_local_unshare(memory->link, region->number);
  const size_t index = index_at(memory, region->data);
  memmove(memory->regions + index, memory->regions + index + 1,
          (--memory->count - index) * sizeof(client_local_region *));
  if (!region->pages) client_local_region_unmap(memory, region);
  free(region);
}

static fp8d_status add_region(client_local_memory *memory, size_t size, bool is_spare,
                              const client_call *call, client_local_region **made,
                              fp8d_error *error) {
  client_local_region *region = make_room(memory) ? malloc(sizeof *region) : NULL;
  if (!region) return fp8_fail_memory(error);
  fp8d_status status = client_local_region_map(memory, size, region, error);
  if (status != FP8D_OK) {
    free(region);
    return status;
  }
  const size_t index = index_at(memory, region->data);
  memmove(memory->regions + index + 1, memory->regions + index,
          (memory->count++ - index) * sizeof(client_local_region *));
  memory->regions[index] = region;
  region->is_spare = is_spare;
  status = share(memory, region, call, error);
  if (status == FP8D_OK)
    *made = region;
  else
    free_region(memory, region);
  return status;
}

static void *carve(client_local_region *region, size_t bytes) {
  region->used += bytes;
  region->live++;
  return region->data + region->used - bytes;
}

fp8d_status client_local_memory_alloc_apart(client_local_memory *memory, size_t bytes,
                                            const client_call *call, void **data,
                                            fp8d_error *error) {
  client_local_region *region;
  FP8_TRY(add_region(memory, bytes, false, call, &region, error));
  *data = carve(region, bytes);
  return FP8D_OK;
}

fp8d_status client_local_memory_alloc(client_local_memory *memory, size_t bytes,
                                      const client_call *call, void **data, fp8d_error *error) {
  if (bytes > SMALL_ALLOCATION)
    return client_local_memory_alloc_apart(memory, bytes, call, data, error);
  if (!memory->filling || bytes > memory->filling->size - memory->filling->used)
    FP8_TRY(add_region(memory, PROTO_HUGE_PAGE, false, call, &memory->filling, error));
  *data = carve(memory->filling, bytes);
  return FP8D_OK;
}

fp8d_status client_local_memory_share(client_local_memory *memory, client_pages *pages,
                                      const client_call *call, fp8d_error *error) {
  if (memory->link->fd < 0) return client_local_link_fail_lost(memory->link, error);
  client_local_region *region;
  FP8_TRY(add_region(memory, pages->size, true, call, &region, error));
  region->pages = pages;
  pages->data = carve(region, pages->size);
  pages->is_shared = true;
  return FP8D_OK;
}

/* Returns whether the daemon cannot write the tensor, or could not once this is done for real. */
static bool cut_off_tensor(client_local_memory *memory, const fp8d_tensor *tensor, bool for_real) {
  uint64_t offset;
  if (tensor->place == FP8D_DEVICE) return false;
  if (tensor->place != FP8D_HOST || fp8_tensor_is_none(tensor) || !fp8_tensor_bytes(tensor) ||
      !client_local_memory_find(memory, tensor, &offset))
    return true;
  client_local_region *region = memory->regions[index_at(memory, tensor->data)];
  if (!region->pages || !for_real) return region->pages != NULL;
  if (!client_pages_replace(region->pages, client_pages_copy(region->pages))) return false;
  discard_content(memory, region);
  region->number = 0; /* it goes with the link */
  free_region(memory, region);
  return true;
}

static bool cut_off_outputs(client_local_memory *memory, const fp8d_op *op, bool for_real) {
  const fp8_op_info *info = fp8_op_info_of(op->kind);
  for (const fp8_operand *operand = info->operands; operand < info->operands + info->operand_count;
       operand++) {
    const fp8d_list *list = fp8_op_list(op, operand->role);
    if (!list->count || !(fp8_operand_access(op, operand) & FP8_WRITE)) continue;
    for (size_t i = 0; i < list->count; i++)
      if (!cut_off_tensor(memory, &list->tensors[i], for_real)) return false;
  }
  return true;
}

bool client_local_memory_cut_off(client_local_memory *memory, const fp8d_op *ops, size_t count,
                                 bool for_real) {
  for (size_t i = 0; i < count; i++)
    if (!cut_off_outputs(memory, &ops[i], for_real)) return false;
  return true;
}

void client_local_memory_free(client_local_memory *memory, void *data) {
  client_local_region *region = memory->regions[index_at(memory, data)];
  if (--region->live) return;
  if (region != memory->filling) {
    free_region(memory, region);
    return;
  }
  memset(region->data, 0, region->used);
  region->used = 0;
}

void client_local_memory_close(client_local_memory *memory) {
  while (memory->count) free_region(memory, memory->regions[memory->count - 1]);
  free(memory->regions);
  if (memory->fd >= 0) close(memory->fd);
}
