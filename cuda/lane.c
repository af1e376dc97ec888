#include "cuda/lane.h"

#include <limits.h>

#include "cuda/launch.h"

enum { FIRST_TABLE_BYTES = 512 << 10 };
#define WORKSPACE_BYTES (KERNEL_LAUNCH_WORKSPACE_BYTES + sizeof(fp8d_stats))

static void release_mirror(cuda_lane *lane, cuda_mirror *mirror) {
  if (mirror->pinned) CUDA_CALL(NULL, cudaFreeHost, mirror->pinned);
  cuda_pool_return(lane->pool, mirror->device, mirror->bytes);
  *mirror = (cuda_mirror){0};
}

/* Leaves the mirror as it is if that fails. */
static fp8d_status reserve_mirror(cuda_lane *lane, cuda_mirror *mirror, size_t bytes,
                                  fp8d_error *error) {
  if (bytes <= mirror->bytes) return FP8D_OK;
  cuda_mirror larger = {.bytes = bytes > 2 * mirror->bytes ? bytes : 2 * mirror->bytes};
  FP8_TRY((mirror->bytes ? cuda_pool_borrow : cuda_pool_alloc)(lane->pool, larger.bytes,
                                                               &larger.device, error));
  void *pinned = NULL;
  const fp8d_status status =
      CUDA_CALL(error, cudaHostAlloc, &pinned, larger.bytes, cudaHostAllocDefault);
  release_mirror(lane, status == FP8D_OK ? mirror : &larger);
  if (status == FP8D_OK) *mirror = (cuda_mirror){pinned, larger.device, larger.bytes};
  return status;
}

fp8d_status cuda_lane_open(cuda_lane *lane, cuda_pool *pool, int multiprocessors, int priority,
                           size_t buffer_bytes, fp8d_error *error) {
  lane->pool = pool;
  lane->multiprocessors = multiprocessors;
  cudaStream_t *streams[] = {&lane->upload, &lane->compute, &lane->download};
  for (int i = 0; i < 3; i++)
    FP8_TRY(CUDA_CALL(error, cudaStreamCreateWithPriority, streams[i], cudaStreamNonBlocking,
                      priority));
  FP8_TRY(cuda_pool_alloc(pool, WORKSPACE_BYTES, &lane->workspace, error));
  for (cuda_slot *slot = lane->slots; slot < lane->slots + CUDA_LANE_SLOTS; slot++) {
    cuda_staging_init(&slot->staging, pool, buffer_bytes);
    FP8_TRY(reserve_mirror(lane, &slot->buffer, buffer_bytes, error));
    FP8_TRY(reserve_mirror(lane, &slot->table, FIRST_TABLE_BYTES, error));
    cudaEvent_t *events[] = {&slot->uploaded, &slot->computed, &slot->done};
    for (int i = 0; i < 3; i++)
      FP8_TRY(CUDA_CALL(error, cudaEventCreateWithFlags, events[i], cudaEventDisableTiming));
  }
  return FP8D_OK;
}

void cuda_lane_close(cuda_lane *lane) {
  for (cuda_slot *slot = lane->slots; slot < lane->slots + CUDA_LANE_SLOTS; slot++) {
    cuda_staging_destroy(&slot->staging);
    release_mirror(lane, &slot->buffer);
    release_mirror(lane, &slot->table);
    cudaEvent_t events[] = {slot->uploaded, slot->computed, slot->done};
    for (int i = 0; i < 3; i++)
      if (events[i]) CUDA_CALL(NULL, cudaEventDestroy, events[i]);
  }
  cuda_pool_free(lane->pool, lane->workspace, WORKSPACE_BYTES);
  cudaStream_t streams[] = {lane->upload, lane->compute, lane->download};
  for (int i = 0; i < 3; i++)
    if (streams[i]) CUDA_CALL(NULL, cudaStreamDestroy, streams[i]);
}

/* Makes what is queued on `later` from now on wait for what is on `earlier`. */
static fp8d_status hand_over(cudaStream_t earlier, cudaEvent_t event, cudaStream_t later,
                             fp8d_error *error) {
  if (earlier == later) return FP8D_OK;
  FP8_TRY(CUDA_CALL(error, cudaEventRecord, event, earlier));
  return CUDA_CALL(error, cudaStreamWaitEvent, later, event, 0);
}

static fp8d_status copy(void *to, const void *from, size_t bytes, cudaStream_t stream,
                        fp8d_error *error) {
  if (bytes == 0) return FP8D_OK;
  return CUDA_CALL(error, cudaMemcpyAsync, to, from, bytes, cudaMemcpyDefault, stream);
}

static fp8d_status copy_apart(const cuda_transfer *transfer, bool homeward, cudaStream_t stream,
                              fp8d_error *error) {
  char *to = homeward ? transfer->home : transfer->staged;
  const char *from = homeward ? transfer->staged : transfer->home;
  const size_t to_pitch = homeward ? transfer->pitch : transfer->width;
  const size_t from_pitch = homeward ? transfer->width : transfer->pitch;
  if (transfer->height > 1 && transfer->pitch <= INT_MAX)
    return CUDA_CALL(error, cudaMemcpy2DAsync, to, to_pitch, from, from_pitch, transfer->width,
                     transfer->height, cudaMemcpyDefault, stream);
  for (size_t row = 0; row < transfer->height; row++)
    FP8_TRY(copy(to + row * to_pitch, from + row * from_pitch, transfer->width, stream, error));
  return FP8D_OK;
}

/* Queues the unpacked transfers that have `access`, FP8_READ or FP8_WRITE, and that kind of home.
 */
static fp8d_status copy_all_apart(const cuda_staging *staging, uint8_t access, bool home_on_device,
                                  cudaStream_t stream, fp8d_error *error) {
  for (size_t i = 0; i < staging->transfer_count; i++) {
    const cuda_transfer *transfer = &staging->transfers[i];
    if (transfer->zone >= CUDA_ZONE_APART && (transfer->access & access) &&
        transfer->home_on_device == home_on_device)
      FP8_TRY(copy_apart(transfer, access == FP8_WRITE, stream, error));
  }
  return FP8D_OK;
}

/* One kernel launch and its place in a slot's table. */
typedef struct step {
  const fp8_task *tasks;
  size_t count, table_offset;
  kernel_launch launch;
} step;

static fp8d_status upload_table(cuda_slot *slot, step *work, cudaStream_t stream,
                                fp8d_error *error) {
  if (work->count == 0) return FP8D_OK;
  char *pinned = (char *)slot->table.pinned + work->table_offset;
  kernel_launch_pack(work->tasks, work->count, pinned, &work->launch);
  return copy((char *)slot->table.device + work->table_offset, pinned, work->launch.upload_bytes,
              stream, error);
}

static fp8d_status start_kernels(const cuda_lane *lane, const cuda_slot *slot, const step *work,
                                 fp8d_error *error) {
  if (work->count == 0) return FP8D_OK;
  const kernel_launch_site site = {lane->compute, (char *)slot->table.device + work->table_offset,
                                   lane->workspace, lane->multiprocessors};
  return cuda_driver_status((cudaError_t)kernel_launch_start(&work->launch, &site),
                            "a kernel launch", error);
}

static fp8d_status queue_upload(cuda_slot *slot, step steps[2], cudaStream_t stream,
                                fp8d_error *error) {
  const size_t *zones = slot->staging.zone_bytes;
  cuda_staging_gather(&slot->staging, slot->buffer.pinned);
  FP8_TRY(copy(slot->buffer.device, slot->buffer.pinned,
               zones[CUDA_ZONE_IN] + zones[CUDA_ZONE_IN_OUT], stream, error));
  FP8_TRY(copy_all_apart(&slot->staging, FP8_READ, false, stream, error));
  FP8_TRY(upload_table(slot, &steps[0], stream, error));
  return upload_table(slot, &steps[1], stream, error);
}

/* A sum that is cut keeps its order of addition: the next staging buffer starts from this one's
 * result. */
static fp8d_status queue_compute(const cuda_lane *lane, const cuda_slot *slot, const step steps[2],
                                 fp8d_error *error) {
  const cuda_staging *staging = &slot->staging;
  char *carry = (char *)lane->workspace + KERNEL_LAUNCH_WORKSPACE_BYTES;
  FP8_TRY(copy_all_apart(staging, FP8_READ, true, lane->compute, error));
  if (staging->carried_in != CUDA_NO_TRANSFER) {
    const cuda_transfer *sum = &staging->transfers[staging->carried_in];
    FP8_TRY(copy(sum->staged, carry, sum->width, lane->compute, error));
  }
  FP8_TRY(start_kernels(lane, slot, &steps[0], error));
  FP8_TRY(start_kernels(lane, slot, &steps[1], error));
  if (staging->carried_out != CUDA_NO_TRANSFER) {
    const cuda_transfer *sum = &staging->transfers[staging->carried_out];
    FP8_TRY(copy(carry, sum->staged, sum->width, lane->compute, error));
  }
  return copy_all_apart(staging, FP8_WRITE, true, lane->compute, error);
}

static fp8d_status queue_download(const cuda_slot *slot, cudaStream_t stream, fp8d_error *error) {
  const size_t *zones = slot->staging.zone_bytes;
  FP8_TRY(copy((char *)slot->buffer.pinned + zones[CUDA_ZONE_IN],
               (char *)slot->buffer.device + zones[CUDA_ZONE_IN],
               zones[CUDA_ZONE_IN_OUT] + zones[CUDA_ZONE_OUT], stream, error));
  FP8_TRY(copy_all_apart(&slot->staging, FP8_WRITE, false, stream, error));
  return CUDA_CALL(error, cudaEventRecord, slot->done, stream);
}

/* A staging buffer with nothing to overlap with is quicker on one stream. */
static fp8d_status queue_staged(cuda_lane *lane, cuda_slot *slot, const fp8_task *tasks,
                                size_t count, bool overlap, fp8d_error *error) {
  const cuda_task_array *transposes = &slot->staging.transposes;
  step steps[2] = {{tasks, count, 0},
                   {transposes->items, transposes->count, KERNEL_LAUNCH_TABLE_BYTES(count)}};
  FP8_TRY(reserve_mirror(lane, &slot->table,
                         steps[1].table_offset + KERNEL_LAUNCH_TABLE_BYTES(steps[1].count), error));
  cudaStream_t upload = overlap ? lane->upload : lane->compute;
  cudaStream_t download = overlap ? lane->download : lane->compute;
  FP8_TRY(queue_upload(slot, steps, upload, error));
  FP8_TRY(hand_over(upload, slot->uploaded, lane->compute, error));
  FP8_TRY(queue_compute(lane, slot, steps, error));
  FP8_TRY(hand_over(lane->compute, slot->computed, download, error));
  FP8_TRY(queue_download(slot, download, error));
  lane->queued++;
  return FP8D_OK;
}

/* After a failure, no event says what was queued. If this fails too, no result can be trusted. */
static void await_streams(cuda_lane *lane) {
  CUDA_CALL(&lane->lost_results, cudaStreamSynchronize, lane->upload);
  CUDA_CALL(&lane->lost_results, cudaStreamSynchronize, lane->compute);
  CUDA_CALL(&lane->lost_results, cudaStreamSynchronize, lane->download);
}

/* Waits for the staging buffers before number `end`, and brings their results home. */
static fp8d_status retire(cuda_lane *lane, size_t end, fp8d_error *error) {
  for (; lane->retired < end; lane->retired++) {
    cuda_slot *slot = &lane->slots[lane->retired % CUDA_LANE_SLOTS];
    fp8d_error failure;
    const fp8d_status waited = CUDA_CALL(&failure, cudaEventSynchronize, slot->done);
    if (waited != FP8D_OK) await_streams(lane);
    if (waited == FP8D_DEVICE_FAULT) lane->lost_results = failure;
    if (lane->lost_results.status == FP8D_OK)
      cuda_staging_scatter(&slot->staging, slot->buffer.pinned);
    cuda_staging_clear(&slot->staging);
  }
  if (lane->lost_results.status != FP8D_OK && error) *error = lane->lost_results;
  return lane->lost_results.status;
}

static cuda_slot *next_slot(cuda_lane *lane) {
  return &lane->slots[lane->queued % CUDA_LANE_SLOTS];
}

static fp8d_status free_next_slot(cuda_lane *lane, fp8d_error *error) {
  return retire(lane, lane->queued < CUDA_LANE_SLOTS ? 0 : lane->queued - CUDA_LANE_SLOTS + 1,
                error);
}

static fp8d_status queue_filled(cuda_lane *lane, bool overlap, fp8d_error *error) {
  cuda_slot *slot = next_slot(lane);
  cuda_staging *staging = &slot->staging;
  FP8_TRY(cuda_staging_seal(staging, slot->buffer.device, error));
  FP8_TRY(queue_staged(lane, slot, staging->tasks.items, staging->tasks.count, overlap, error));
  for (size_t i = 0; i < staging->transfer_count; i++)
    if ((staging->transfers[i].access & FP8_WRITE) && !staging->transfers[i].home_on_device)
      lane->writing_until = lane->queued;
  return FP8D_OK;
}

static fp8d_status launch_staged(cuda_lane *lane, const fp8_task *tasks, size_t count,
                                 fp8d_error *error) {
  /* These tasks may read what earlier launches have yet to bring home. */
  FP8_TRY(retire(lane, lane->writing_until, error));
  bool overlap = false;
  for (size_t i = 0; i < count; i++) {
    fp8_task rest = tasks[i];
    for (bool done = false;;) {
      const bool is_begun = rest.range.first > tasks[i].range.first;
      FP8_TRY(cuda_staging_add(&next_slot(lane)->staging, &rest, is_begun, &done, error));
      if (done) break;
      overlap = true;
      FP8_TRY(queue_filled(lane, overlap, error));
      FP8_TRY(free_next_slot(lane, error));
    }
  }
  return queue_filled(lane, overlap, error);
}

fp8d_status cuda_lane_launch(cuda_lane *lane, const fp8_task *tasks, size_t count,
                             fp8d_error *error) {
  if (count == 0) return FP8D_OK;
  FP8_TRY(free_next_slot(lane, error));
  size_t in_place = 0;
  while (in_place < count && !cuda_staged_roles(&tasks[in_place])) in_place++;
  const fp8d_status status = in_place == count
                                 ? queue_staged(lane, next_slot(lane), tasks, count, false, error)
                                 : launch_staged(lane, tasks, count, error);
  if (status != FP8D_OK) {
    await_streams(lane);
    cuda_staging_clear(&next_slot(lane)->staging);
  }
  return status;
}

fp8d_status cuda_lane_finish(cuda_lane *lane, fp8d_error *error) {
  const fp8d_status status = retire(lane, lane->queued, error);
  /* Starting over at the first slot lets repeated work meet tables that it has already grown. */
  lane->queued = lane->retired = lane->writing_until = 0;
  lane->lost_results.status = FP8D_OK;
  return status;
}
