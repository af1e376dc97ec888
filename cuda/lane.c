#include "cuda/lane.h"

#include <limits.h>

#include "cuda/launch.h"

enum { FIRST_TABLE_BYTES = 512 << 10 };
#define WORKSPACE_BYTES (FP8_LAUNCH_WORKSPACE_BYTES + sizeof(fp8d_stats))

static void release_mirror(fp8_gpu_lane *lane, fp8_mirror *mirror) {
  if (mirror->pinned) FP8_CUDA(NULL, cudaFreeHost, mirror->pinned);
  fp8_gpu_pool_return(lane->pool, mirror->device, mirror->bytes);
  *mirror = (fp8_mirror){0};
}

/* Leaves the mirror as it is if that fails. */
static fp8d_status reserve_mirror(fp8_gpu_lane *lane, fp8_mirror *mirror, size_t bytes,
                                  fp8d_error *error) {
  if (bytes <= mirror->bytes) return FP8D_OK;
  fp8_mirror larger = {.bytes = bytes > 2 * mirror->bytes ? bytes : 2 * mirror->bytes};
  FP8_TRY((mirror->bytes ? fp8_gpu_pool_borrow : fp8_gpu_pool_alloc)(lane->pool, larger.bytes,
                                                                     &larger.device, error));
  void *pinned = NULL;
  const fp8d_status status =
      FP8_CUDA(error, cudaHostAlloc, &pinned, larger.bytes, cudaHostAllocDefault);
  release_mirror(lane, status == FP8D_OK ? mirror : &larger);
  if (status == FP8D_OK) *mirror = (fp8_mirror){pinned, larger.device, larger.bytes};
  return status;
}

fp8d_status fp8_gpu_lane_open(fp8_gpu_lane *lane, fp8_gpu_pool *pool, int multiprocessors,
                              int priority, size_t buffer_bytes, fp8d_error *error) {
  lane->pool = pool;
  lane->multiprocessors = multiprocessors;
  cudaStream_t *streams[] = {&lane->upload, &lane->compute, &lane->download};
  for (int i = 0; i < 3; i++)
    FP8_TRY(
        FP8_CUDA(error, cudaStreamCreateWithPriority, streams[i], cudaStreamNonBlocking, priority));
  FP8_TRY(fp8_gpu_pool_alloc(pool, WORKSPACE_BYTES, &lane->workspace, error));
  for (fp8_slot *slot = lane->slots; slot < lane->slots + FP8_LANE_SLOTS; slot++) {
    fp8_wave_init(&slot->wave, pool, buffer_bytes);
    FP8_TRY(reserve_mirror(lane, &slot->buffer, buffer_bytes, error));
    FP8_TRY(reserve_mirror(lane, &slot->table, FIRST_TABLE_BYTES, error));
    cudaEvent_t *events[] = {&slot->uploaded, &slot->computed, &slot->done};
    for (int i = 0; i < 3; i++)
      FP8_TRY(FP8_CUDA(error, cudaEventCreateWithFlags, events[i], cudaEventDisableTiming));
  }
  return FP8D_OK;
}

void fp8_gpu_lane_close(fp8_gpu_lane *lane) {
  for (fp8_slot *slot = lane->slots; slot < lane->slots + FP8_LANE_SLOTS; slot++) {
    fp8_wave_destroy(&slot->wave);
    release_mirror(lane, &slot->buffer);
    release_mirror(lane, &slot->table);
    cudaEvent_t events[] = {slot->uploaded, slot->computed, slot->done};
    for (int i = 0; i < 3; i++)
      if (events[i]) FP8_CUDA(NULL, cudaEventDestroy, events[i]);
  }
  fp8_gpu_pool_free(lane->pool, lane->workspace, WORKSPACE_BYTES);
  cudaStream_t streams[] = {lane->upload, lane->compute, lane->download};
  for (int i = 0; i < 3; i++)
    if (streams[i]) FP8_CUDA(NULL, cudaStreamDestroy, streams[i]);
}

/* Makes what is queued on `later` from now on wait for what is on `earlier`. */
static fp8d_status hand_over(cudaStream_t earlier, cudaEvent_t event, cudaStream_t later,
                             fp8d_error *error) {
  if (earlier == later) return FP8D_OK;
  FP8_TRY(FP8_CUDA(error, cudaEventRecord, event, earlier));
  return FP8_CUDA(error, cudaStreamWaitEvent, later, event, 0);
}

static fp8d_status copy(void *to, const void *from, size_t bytes, cudaStream_t stream,
                        fp8d_error *error) {
  if (bytes == 0) return FP8D_OK;
  return FP8_CUDA(error, cudaMemcpyAsync, to, from, bytes, cudaMemcpyDefault, stream);
}

static fp8d_status copy_apart(const fp8_transfer *transfer, bool homeward, cudaStream_t stream,
                              fp8d_error *error) {
  char *to = homeward ? transfer->home : transfer->staged;
  const char *from = homeward ? transfer->staged : transfer->home;
  const size_t to_pitch = homeward ? transfer->pitch : transfer->width;
  const size_t from_pitch = homeward ? transfer->width : transfer->pitch;
  if (transfer->height > 1 && transfer->pitch <= INT_MAX)
    return FP8_CUDA(error, cudaMemcpy2DAsync, to, to_pitch, from, from_pitch, transfer->width,
                    transfer->height, cudaMemcpyDefault, stream);
  for (size_t row = 0; row < transfer->height; row++)
    FP8_TRY(copy(to + row * to_pitch, from + row * from_pitch, transfer->width, stream, error));
  return FP8D_OK;
}

/* Queues the unpacked transfers that have `access`, FP8_READ or FP8_WRITE, and that kind of home.
 */
static fp8d_status copy_all_apart(const fp8_wave *wave, uint8_t access, bool home_on_device,
                                  cudaStream_t stream, fp8d_error *error) {
  for (size_t i = 0; i < wave->transfer_count; i++) {
    const fp8_transfer *transfer = &wave->transfers[i];
    if (transfer->zone >= FP8_ZONE_APART && (transfer->access & access) &&
        transfer->home_on_device == home_on_device)
      FP8_TRY(copy_apart(transfer, access == FP8_WRITE, stream, error));
  }
  return FP8D_OK;
}

/* One kernel launch and its place in a slot's table. */
typedef struct step {
  const fp8_task *tasks;
  size_t count, table_offset;
  fp8_launch launch;
} step;

static fp8d_status upload_table(fp8_slot *slot, step *work, cudaStream_t stream,
                                fp8d_error *error) {
  if (work->count == 0) return FP8D_OK;
  char *pinned = (char *)slot->table.pinned + work->table_offset;
  fp8_launch_pack(work->tasks, work->count, pinned, &work->launch);
  return copy((char *)slot->table.device + work->table_offset, pinned, work->launch.upload_bytes,
              stream, error);
}

static fp8d_status start_kernels(const fp8_gpu_lane *lane, const fp8_slot *slot, const step *work,
                                 fp8d_error *error) {
  if (work->count == 0) return FP8D_OK;
  const fp8_launch_site site = {lane->compute, (char *)slot->table.device + work->table_offset,
                                lane->workspace, lane->multiprocessors};
  return fp8_driver_status((cudaError_t)fp8_launch_start(&work->launch, &site), "a kernel launch",
                           error);
}

static fp8d_status queue_upload(fp8_slot *slot, step steps[2], cudaStream_t stream,
                                fp8d_error *error) {
  const size_t *zones = slot->wave.zone_bytes;
  fp8_wave_gather(&slot->wave, slot->buffer.pinned);
  FP8_TRY(copy(slot->buffer.device, slot->buffer.pinned,
               zones[FP8_ZONE_IN] + zones[FP8_ZONE_IN_OUT], stream, error));
  FP8_TRY(copy_all_apart(&slot->wave, FP8_READ, false, stream, error));
  FP8_TRY(upload_table(slot, &steps[0], stream, error));
  return upload_table(slot, &steps[1], stream, error);
}

/* A sum that is cut keeps its order of addition: the next wave starts from this one's result. */
static fp8d_status queue_compute(const fp8_gpu_lane *lane, const fp8_slot *slot,
                                 const step steps[2], fp8d_error *error) {
  const fp8_wave *wave = &slot->wave;
  char *carry = (char *)lane->workspace + FP8_LAUNCH_WORKSPACE_BYTES;
  FP8_TRY(copy_all_apart(wave, FP8_READ, true, lane->compute, error));
  if (wave->carried_in != FP8_NO_TRANSFER) {
    const fp8_transfer *sum = &wave->transfers[wave->carried_in];
    FP8_TRY(copy(sum->staged, carry, sum->width, lane->compute, error));
  }
  FP8_TRY(start_kernels(lane, slot, &steps[0], error));
  FP8_TRY(start_kernels(lane, slot, &steps[1], error));
  if (wave->carried_out != FP8_NO_TRANSFER) {
    const fp8_transfer *sum = &wave->transfers[wave->carried_out];
    FP8_TRY(copy(carry, sum->staged, sum->width, lane->compute, error));
  }
  return copy_all_apart(wave, FP8_WRITE, true, lane->compute, error);
}

static fp8d_status queue_download(const fp8_slot *slot, cudaStream_t stream, fp8d_error *error) {
  const size_t *zones = slot->wave.zone_bytes;
  FP8_TRY(copy((char *)slot->buffer.pinned + zones[FP8_ZONE_IN],
               (char *)slot->buffer.device + zones[FP8_ZONE_IN],
               zones[FP8_ZONE_IN_OUT] + zones[FP8_ZONE_OUT], stream, error));
  FP8_TRY(copy_all_apart(&slot->wave, FP8_WRITE, false, stream, error));
  return FP8_CUDA(error, cudaEventRecord, slot->done, stream);
}

/* A wave with nothing to overlap with is quicker on one stream. */
static fp8d_status queue_wave(fp8_gpu_lane *lane, fp8_slot *slot, const fp8_task *tasks,
                              size_t count, bool overlap, fp8d_error *error) {
  const fp8_task_array *transposes = &slot->wave.transposes;
  step steps[2] = {{tasks, count, 0},
                   {transposes->items, transposes->count, FP8_LAUNCH_TABLE_BYTES(count)}};
  FP8_TRY(reserve_mirror(lane, &slot->table,
                         steps[1].table_offset + FP8_LAUNCH_TABLE_BYTES(steps[1].count), error));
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
static void await_streams(fp8_gpu_lane *lane) {
  FP8_CUDA(&lane->lost_results, cudaStreamSynchronize, lane->upload);
  FP8_CUDA(&lane->lost_results, cudaStreamSynchronize, lane->compute);
  FP8_CUDA(&lane->lost_results, cudaStreamSynchronize, lane->download);
}

/* Waits for the waves before number `end`, and brings their results home. */
static fp8d_status retire(fp8_gpu_lane *lane, size_t end, fp8d_error *error) {
  for (; lane->retired < end; lane->retired++) {
    fp8_slot *slot = &lane->slots[lane->retired % FP8_LANE_SLOTS];
    fp8d_error failure;
    const fp8d_status waited = FP8_CUDA(&failure, cudaEventSynchronize, slot->done);
    if (waited != FP8D_OK) await_streams(lane);
    if (waited == FP8D_DEVICE_FAULT) lane->lost_results = failure;
    if (lane->lost_results.status == FP8D_OK) fp8_wave_scatter(&slot->wave, slot->buffer.pinned);
    fp8_wave_clear(&slot->wave);
  }
  if (lane->lost_results.status != FP8D_OK && error) *error = lane->lost_results;
  return lane->lost_results.status;
}

static fp8_slot *next_slot(fp8_gpu_lane *lane) {
  return &lane->slots[lane->queued % FP8_LANE_SLOTS];
}

static fp8d_status free_next_slot(fp8_gpu_lane *lane, fp8d_error *error) {
  return retire(lane, lane->queued < FP8_LANE_SLOTS ? 0 : lane->queued - FP8_LANE_SLOTS + 1, error);
}

static fp8d_status queue_staged(fp8_gpu_lane *lane, bool overlap, fp8d_error *error) {
  fp8_slot *slot = next_slot(lane);
  fp8_wave *wave = &slot->wave;
  FP8_TRY(fp8_wave_seal(wave, slot->buffer.device, error));
  FP8_TRY(queue_wave(lane, slot, wave->tasks.items, wave->tasks.count, overlap, error));
  for (size_t i = 0; i < wave->transfer_count; i++)
    if ((wave->transfers[i].access & FP8_WRITE) && !wave->transfers[i].home_on_device)
      lane->writing_until = lane->queued;
  return FP8D_OK;
}

static fp8d_status launch_staged(fp8_gpu_lane *lane, const fp8_task *tasks, size_t count,
                                 fp8d_error *error) {
  /* These tasks may read what earlier launches have yet to bring home. */
  FP8_TRY(retire(lane, lane->writing_until, error));
  bool overlap = false;
  for (size_t i = 0; i < count; i++) {
    int64_t position = tasks[i].range.first;
    for (bool done = false;;) {
      FP8_TRY(fp8_wave_add(&next_slot(lane)->wave, &tasks[i], &position, &done, error));
      if (done) break;
      overlap = true;
      FP8_TRY(queue_staged(lane, overlap, error));
      FP8_TRY(free_next_slot(lane, error));
    }
  }
  return queue_staged(lane, overlap, error);
}

fp8d_status fp8_gpu_lane_launch(fp8_gpu_lane *lane, const fp8_task *tasks, size_t count,
                                fp8d_error *error) {
  if (count == 0) return FP8D_OK;
  FP8_TRY(free_next_slot(lane, error));
  size_t in_place = 0;
  while (in_place < count && !fp8_staged_roles(&tasks[in_place])) in_place++;
  const fp8d_status status = in_place == count
                                 ? queue_wave(lane, next_slot(lane), tasks, count, false, error)
                                 : launch_staged(lane, tasks, count, error);
  if (status != FP8D_OK) {
    await_streams(lane);
    fp8_wave_clear(&next_slot(lane)->wave);
  }
  return status;
}

fp8d_status fp8_gpu_lane_finish(fp8_gpu_lane *lane, fp8d_error *error) {
  const fp8d_status status = retire(lane, lane->queued, error);
  /* Starting over at the first slot lets repeated work meet tables that it has already grown. */
  lane->queued = lane->retired = lane->writing_until = 0;
  lane->lost_results.status = FP8D_OK;
  return status;
}
