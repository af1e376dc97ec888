#include "server/regions.h"

#include <errno.h>
#include <fcntl.h>
#include <inttypes.h>
#include <linux/magic.h>
#include <stdlib.h>
#include <sys/mman.h>
#include <sys/stat.h>
#include <sys/vfs.h>
#include <unistd.h>

#include "cuda/gpu.h"
#include "proto/mapping.h"

/* Touching a page that its file has lost, or a huge page that cannot be had, is a SIGBUS. */
static fp8d_status check_memfd(const Fp8d__V1__AddRegion *request, int fd, fp8d_error *error) {
  if (fd < 0) return fp8_fail(error, FP8D_INVALID, "no descriptor came with the region");
  const int seals = fcntl(fd, F_GET_SEALS);
  if (seals < 0 || !(seals & F_SEAL_SHRINK))
    return fp8_fail(error, FP8D_INVALID, "a region must be a memfd sealed with F_SEAL_SHRINK");
  struct statfs system;
  struct stat file;
  if (fstatfs(fd, &system) != 0 || system.f_type != TMPFS_MAGIC || fstat(fd, &file) != 0)
    return fp8_fail(error, FP8D_INVALID, "a region must be a memfd without MFD_HUGETLB");
  const uint64_t held = (uint64_t)file.st_size;
  if (!request->size) return fp8_fail(error, FP8D_INVALID, "the region is empty");
  if (request->offset > held || request->size > held - request->offset)
    return fp8_fail(error, FP8D_INVALID,
                    "%" PRIu64 " bytes at offset %" PRIu64 " lie outside the memfd of %" PRIu64
                    " bytes",
                    request->size, request->offset, held);
  if (request->offset % (uint64_t)getpagesize())
    return fp8_fail(error, FP8D_INVALID, "a region's offset must be a multiple of the page size");
  return FP8D_OK;
}

static fp8_backend *gpu_of(const server_regions *regions) {
  return engine_gpu(server_service_engine(regions->session->service));
}

static fp8d_status map_memfd(const server_regions *regions, const Fp8d__V1__AddRegion *request,
                             int fd, proto_mapping *mapping, fp8d_error *error) {
  char *data = proto_map_memfd(fd, request->offset, request->size);
  if (!data) {
    const fp8d_status status = errno == ENOMEM ? FP8D_NO_MEMORY : FP8D_INVALID;
    return fp8_fail(error, status, "the region cannot be mapped for writing: %s", strerror(errno));
  }
  madvise(data, request->size, MADV_DONTDUMP);
  fp8_backend *gpu = gpu_of(regions);
  if (gpu && gpu->methods->pin) gpu->methods->pin(gpu, data, request->size);
  *mapping = (proto_mapping){data, request->size, FP8D_HOST};
  return FP8D_OK;
}

static void unmap(const server_regions *regions, const proto_mapping *mapping) {
  fp8_backend *gpu = gpu_of(regions);
  if (mapping->place == FP8D_DEVICE) {
    cuda_unimport(gpu, mapping->data);
    return;
  }
  if (gpu && gpu->methods->unpin) gpu->methods->unpin(gpu, mapping->data);
  munmap(mapping->data, mapping->size);
}

static fp8d_status take_budget(server_session *session, uint64_t size, fp8d_error *error) {
  FP8_TRY(server_session_take(session, SERVER_LIMIT_REGIONS, 1, error));
  const fp8d_status status = server_session_take(session, SERVER_LIMIT_SHARED, size, error);
  if (status != FP8D_OK) server_session_give(session, SERVER_LIMIT_REGIONS, 1);
  return status;
}

static void give_budget(server_session *session, uint64_t size) {
  server_session_give(session, SERVER_LIMIT_REGIONS, 1);
  server_session_give(session, SERVER_LIMIT_SHARED, size);
}

/* Moves first_free to a free slot, past those that the client picks itself. */
static fp8d_status find_slot(server_regions *regions, fp8d_error *error) {
  if (regions->first_free < PROTO_CHOSEN_REGIONS) regions->first_free = PROTO_CHOSEN_REGIONS;
  while (regions->first_free < regions->capacity && regions->slots[regions->first_free].data)
    regions->first_free++;
  if (regions->first_free < regions->capacity) return FP8D_OK;
  const uint32_t capacity = regions->capacity ? 2 * regions->capacity : 2 * PROTO_CHOSEN_REGIONS;
  proto_mapping *slots = reallocarray(regions->slots, capacity, sizeof *slots);
  if (!slots) return fp8_fail_memory(error);
  memset(slots + regions->capacity, 0, (capacity - regions->capacity) * sizeof *slots);
  regions->slots = slots;
  regions->capacity = capacity;
  return FP8D_OK;
}

static void release_slot(server_regions *regions, uint32_t slot) {
  unmap(regions, &regions->slots[slot]);
  give_budget(regions->session, regions->slots[slot].size);
  regions->slots[slot] = (proto_mapping){0};
  if (slot < regions->first_free) regions->first_free = slot;
}

fp8d_status server_regions_add(server_regions *regions, const Fp8d__V1__AddRegion *request, int fd,
                               uint32_t *number, fp8d_error *error) {
  FP8_TRY(proto_message_check(&request->base, error));
  if (request->number > PROTO_CHOSEN_REGIONS)
    return fp8_fail(error, FP8D_INVALID, "a region's own number must be from 1 to %d",
                    PROTO_CHOSEN_REGIONS);
  if (!request->number || !regions->capacity) FP8_TRY(find_slot(regions, error));
  const uint32_t slot = request->number ? request->number - 1 : regions->first_free;
  /* Also after a refusal, a batch that follows must not find the old region there. */
  if (regions->slots[slot].data) release_slot(regions, slot);
  FP8_TRY(check_memfd(request, fd, error));
  if (request->is_spare) {
    FP8_TRY(server_session_check_spare(regions->session, SERVER_LIMIT_REGIONS, 1, error));
    FP8_TRY(
        server_session_check_spare(regions->session, SERVER_LIMIT_SHARED, request->size, error));
  }
  FP8_TRY(take_budget(regions->session, request->size, error));
  const fp8d_status status = map_memfd(regions, request, fd, &regions->slots[slot], error);
  if (status == FP8D_OK)
    *number = slot + 1;
  else
    give_budget(regions->session, request->size);
  return status;
}

fp8d_status server_regions_add_device(server_regions *regions,
                                      const Fp8d__V1__AddDeviceRegion *request, uint32_t *number,
                                      fp8d_error *error) {
  FP8_TRY(proto_message_check(&request->base, error));
  if (request->handle.len != CUDA_HANDLE_BYTES)
    return fp8_fail(error, FP8D_INVALID, "a CUDA IPC handle has %d bytes", CUDA_HANDLE_BYTES);
  if (!gpu_of(regions)) return fp8_fail(error, FP8D_UNSUPPORTED, "the daemon has no GPU");
  FP8_TRY(find_slot(regions, error));
  void *base = NULL;
  size_t size = 0;
  FP8_TRY(cuda_import(gpu_of(regions), request->handle.data, &base, &size, error));
  const proto_mapping mapping = {base, size, FP8D_DEVICE};
  const fp8d_status status = take_budget(regions->session, size, error);
  if (status != FP8D_OK) {
    unmap(regions, &mapping);
    return status;
  }
  regions->slots[regions->first_free] = mapping;
  *number = regions->first_free + 1;
  return FP8D_OK;
}

fp8d_status server_regions_release(server_regions *regions, const Fp8d__V1__ReleaseRegion *request,
                                   fp8d_error *error) {
  proto_mapping mapping;
  FP8_TRY(proto_message_check(&request->base, error));
  FP8_TRY(server_regions_find(regions, request->region, &mapping, error));
  release_slot(regions, request->region - 1);
  return FP8D_OK;
}

void server_regions_clear(server_regions *regions) {
  for (uint32_t slot = 0; slot < regions->capacity; slot++)
    if (regions->slots[slot].data) release_slot(regions, slot);
  free(regions->slots);
  *regions = (server_regions){.session = regions->session};
}

fp8d_status server_regions_find(const server_regions *regions, uint32_t number,
                                proto_mapping *mapping, fp8d_error *error) {
  if (!number || number > regions->capacity || !regions->slots[number - 1].data)
    return fp8_fail(error, FP8D_NOT_FOUND, "this link has no region %" PRIu32, number);
  *mapping = regions->slots[number - 1];
  return FP8D_OK;
}
