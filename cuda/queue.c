#include "cuda/queue.h"

#include <stdlib.h>

#include "cuda/device.h"
#include "cuda/launch.h"

enum { ALIGNMENT = 16 };

static size_t aligned(size_t bytes) { return (bytes + ALIGNMENT - 1) / ALIGNMENT * ALIGNMENT; }

bool cuda_queue_takes(const fp8d_op *ops, size_t count) {
  int64_t host_bytes = 0;
  for (const fp8d_op *op = ops; op < ops + count; op++) {
    const fp8_op_info *info = fp8_op_info_of(op->kind);
    for (size_t i = 0; i < info->operand_count; i++) {
      const fp8d_list *list = fp8_op_list(op, info->operands[i].role);
      if (!list->count) continue;
      const int64_t before = host_bytes;
      for (const fp8d_tensor *t = list->tensors; t != list->tensors + list->count; t++) {
        if (fp8_tensor_is_none(t)) continue;
        if (t->place == FP8D_HOST) host_bytes += fp8_tensor_bytes(t);
        if (t->place == FP8D_DEVICE && (uintptr_t)t->data & (fp8_dtype_bytes(t->dtype) - 1))
          return false;
      }
      if (host_bytes > before && fp8_operand_access(op, &info->operands[i]) != FP8_READ)
        return false;
    }
  }
  return host_bytes <= CUDA_QUEUE_HOST_BYTES;
}

static fp8d_status enter(const cuda_queue *queue, cuda_visit *visit, fp8d_error *error) {
  const cuda_backend *gpu = cuda_of(queue->gpu);
  return cuda_device_enter_to_queue(gpu->ordinal, gpu->context, visit, error);
}

fp8d_status cuda_queue_look(cuda_queue *queue, fp8d_error *error) {
  const cuda_backend *gpu = cuda_of(queue->gpu);
  cuda_visit visit;
  FP8_TRY(enter(queue, &visit, error));
  enum cudaStreamCaptureStatus capture = cudaStreamCaptureStatusNone;
  const fp8d_status status = cuda_driver_context_of(queue->stream) == gpu->context
                                 ? CUDA_CALL(error, cudaStreamIsCapturing, queue->stream, &capture)
                                 : cuda_fail_foreign_stream(gpu->ordinal, error);
  cuda_device_leave(&visit);
  queue->is_captured = capture != cudaStreamCaptureStatusNone;
  return status;
}

fp8d_status cuda_queue_alloc(const cuda_queue *queue, size_t bytes, void **data,
                             fp8d_error *error) {
  const cuda_pool *pool = &cuda_of(queue->gpu)->pool;
  cuda_visit visit;
  FP8_TRY(enter(queue, &visit, error));
  const cudaError_t result = cuda_pool_alloc_on(pool, queue->stream, bytes, data);
  const fp8d_status status = cuda_driver_status(result, "allocating temporaries", error);
  cuda_device_leave(&visit);
  return status;
}

void cuda_queue_free(const cuda_queue *queue, void *data) {
  if (!data) return;
  cuda_visit visit;
  enter(queue, &visit, NULL);
  cuda_pool_free_on(&cuda_of(queue->gpu)->pool, queue->stream, data);
  cuda_device_leave(&visit);
}

/* What a launch needs on the device beside its tensors. `image` is laid out as `device`: the copies
 * of the host operands, and then the table. */
struct cuda_kept_launch {
  size_t operand_bytes, device_bytes;
  char *image;
  void *device, *workspace; /* either is NULL if it is not needed */
  kernel_launch launch;
  bool is_uploaded;
  uint64_t version;
};
typedef cuda_kept_launch packed_launch;

/* Returns the room that the host operands take. With `to`, it also copies them into its image, and
 * points `moved`, which are the same tasks, at the place that they will have on the device. */
static size_t place_host_operands(const fp8_task *tasks, size_t count, packed_launch *to,
                                  fp8_task *moved) {
  /* The neighbours in a list often share one, such as a loss scale. */
  struct {
    const void *data;
    size_t bytes, offset;
  } latest[FP8_ROLE_COUNT] = {{0}};
  const fp8_op_info *info = fp8_op_info_of(tasks->op->kind);
  size_t end = 0;
  for (size_t i = 0; i < count; i++) {
    for (const fp8_operand *operand = info->operands;
         operand < info->operands + info->operand_count; operand++) {
      const fp8_role role = operand->role;
      const void *data = tasks[i].data[role];
      if (!data || tasks[i].on_device >> role & 1) continue;
      const size_t bytes = (size_t)fp8_task_extent(&tasks[i], operand);
      if (data != latest[role].data || bytes != latest[role].bytes) {
        latest[role] = (__typeof__(*latest)){data, bytes, end};
        if (to) memcpy(to->image + end, data, bytes);
        end += aligned(bytes);
      }
      if (to) moved[i].data[role] = (char *)to->device + latest[role].offset;
    }
  }
  return end;
}

/* A single task travels as a kernel parameter, and so needs its table only on the host. */
static packed_launch measure(const fp8_task *tasks, size_t count) {
  const size_t operand_bytes = place_host_operands(tasks, count, NULL, NULL);
  const size_t table_bytes = count > 1 ? KERNEL_LAUNCH_TABLE_BYTES(count) : 0;
  return (packed_launch){operand_bytes, operand_bytes + table_bytes};
}

static fp8d_status pack(const fp8_task *tasks, size_t count, packed_launch *to, fp8d_error *error) {
  fp8_task *moved = NULL;
  if (to->operand_bytes) {
    moved = malloc(count * sizeof *moved);
    if (!moved) return fp8_fail_memory(error);
    place_host_operands(tasks, count, to, memcpy(moved, tasks, count * sizeof *moved));
  }
  kernel_launch_pack(moved ? moved : tasks, count, to->image + to->operand_bytes, &to->launch);
  free(moved);
  to->is_uploaded = false;
  return FP8D_OK;
}

static fp8d_status start(const cuda_queue *queue, packed_launch *packed, fp8d_error *error) {
  const cuda_backend *gpu = cuda_of(queue->gpu);
  const size_t bytes = packed->operand_bytes + packed->launch.upload_bytes;
  const kernel_launch_site site = {queue->stream, (char *)packed->device + packed->operand_bytes,
                                   packed->workspace, gpu->multiprocessors};
  cuda_visit visit;
  FP8_TRY(enter(queue, &visit, error));
  int result = 0;
  if (!packed->is_uploaded)
    result = kernel_launch_upload(packed->device, packed->image, bytes, queue->stream);
  packed->is_uploaded = !result;
  if (!result) result = kernel_launch_start(&packed->launch, &site);
  fp8d_status status = cuda_driver_status((cudaError_t)result, "a kernel launch", error);
  if (result == cudaErrorInvalidResourceHandle)
    status = cuda_fail_foreign_stream(gpu->ordinal, error);
  cuda_device_leave(&visit);
  return status;
}

static fp8d_status launch_once(const cuda_queue *queue, const fp8_task *tasks, size_t count,
                               packed_launch *packed, fp8d_error *error) {
  if (packed->device_bytes)
    FP8_TRY(cuda_queue_alloc(queue, packed->device_bytes, &packed->device, error));
  FP8_TRY(pack(tasks, count, packed, error));
  const size_t workspace_bytes = (size_t)packed->launch.partial_bytes;
  if (workspace_bytes) FP8_TRY(cuda_queue_alloc(queue, workspace_bytes, &packed->workspace, error));
  return start(queue, packed, error);
}

fp8d_status cuda_queue_launch(const cuda_queue *queue, const fp8_task *tasks, size_t count,
                              fp8d_error *error) {
  if (count == 0) return FP8D_OK;
  packed_launch packed = measure(tasks, count);
  packed.image = malloc(packed.operand_bytes + KERNEL_LAUNCH_TABLE_BYTES(count));
  if (!packed.image) return fp8_fail_memory(error);
  const fp8d_status status = launch_once(queue, tasks, count, &packed, error);
  cuda_queue_free(queue, packed.workspace);
  cuda_queue_free(queue, packed.device);
  free(packed.image);
  return status;
}

static fp8d_status fill_kept(cuda_pool *pool, const fp8_task *tasks, size_t count,
                             cuda_kept_launch *kept, fp8d_error *error) {
  kept->image = malloc(kept->operand_bytes + KERNEL_LAUNCH_TABLE_BYTES(count));
  if (!kept->image) return fp8_fail_memory(error);
  if (kept->device_bytes) FP8_TRY(cuda_pool_alloc(pool, kept->device_bytes, &kept->device, error));
  FP8_TRY(pack(tasks, count, kept, error));
  const size_t workspace_bytes = (size_t)kept->launch.partial_bytes;
  return workspace_bytes ? cuda_pool_alloc(pool, workspace_bytes, &kept->workspace, error)
                         : FP8D_OK;
}

static fp8d_status keep(fp8_backend *gpu, const fp8_task *tasks, size_t count,
                        cuda_kept_launch **kept, fp8d_error *error) {
  cuda_kept_launch *made = malloc(sizeof *made);
  if (!made) return fp8_fail_memory(error);
  *made = measure(tasks, count);
  const fp8d_status status = fill_kept(&cuda_of(gpu)->pool, tasks, count, made, error);
  if (status)
    cuda_kept_launch_free(gpu, made);
  else
    *kept = made;
  return status;
}

fp8d_status cuda_queue_relaunch(const cuda_queue *queue, const fp8_task *tasks, size_t count,
                                uint64_t version, cuda_kept_launch **kept, fp8d_error *error) {
  if (count == 0) return FP8D_OK;
  if (!*kept)
    FP8_TRY(keep(queue->gpu, tasks, count, kept, error));
  else if ((*kept)->version != version || (*kept)->operand_bytes)
    FP8_TRY(pack(tasks, count, *kept, error));
  (*kept)->version = version;
  return start(queue, *kept, error);
}

void cuda_kept_launch_free(fp8_backend *gpu, cuda_kept_launch *kept) {
  if (!kept) return;
  cuda_pool *pool = &cuda_of(gpu)->pool;
  cuda_pool_free(pool, kept->workspace, (size_t)kept->launch.partial_bytes);
  cuda_pool_free(pool, kept->device, kept->device_bytes);
  free(kept->image);
  free(kept);
}
