/* Checks the device pointers that a caller brings. */
#include "core/validate.h"
#include "cuda/driver.h"

/* `range` is the one found last: the tensors of a list mostly share a few allocations. */
static fp8d_status check_memory(const void *data, size_t bytes, cuda_memory_range *range,
                                fp8d_error *error) {
  if (cuda_range_holds(range, data, bytes)) return FP8D_OK;
  *range = cuda_driver_range_of(data);
  if (cuda_driver_is_fatal(range->failure))
    return cuda_driver_status(range->failure, "cuPointerGetAttributes", error);
  if (range->kind == CUDA_MEMORY_UNKNOWN)
    return fp8_fail(error, FP8D_INVALID, "%p is not device memory, or has been freed", data);
  if (range->bytes && !cuda_range_holds(range, data, bytes))
    return fp8_fail(error, FP8D_INVALID, "%zu bytes at %p run past the end of their allocation",
                    bytes, data);
  return FP8D_OK;
}

fp8d_status cuda_locate(const void *data, size_t bytes, cuda_allocation *allocation,
                        fp8d_error *error) {
  FP8_TRY(cuda_driver_start(NULL, error));
  cuda_memory_range range = {CUDA_MEMORY_UNKNOWN};
  FP8_TRY(check_memory(data, bytes, &range, error));
  *allocation = (cuda_allocation){range.base, range.bytes, range.ordinal,
                                  range.shareable && range.bytes, range.id};
  return FP8D_OK;
}

/* What the tensors of a batch have shown so far. */
typedef struct survey {
  int ordinal;      /* or -1 */
  bool is_given;    /* and not taken from a tensor */
  int host_ordinal; /* of the GPU that pinned or manages a tensor, or -1 */
} survey;

static fp8d_status check_gpu(survey *seen, const void *data, const cuda_memory_range *range,
                             fp8d_error *error) {
  if (range->kind != CUDA_MEMORY_DEVICE) {
    seen->host_ordinal = range->ordinal;
    return FP8D_OK;
  }
  if (seen->ordinal < 0) seen->ordinal = range->ordinal;
  if (range->ordinal == seen->ordinal) return FP8D_OK;
  return fp8_fail(error, FP8D_INVALID, "%p is memory of cuda:%d, but %s cuda:%d", data,
                  range->ordinal, seen->is_given ? "this engine serves" : "other tensors are on",
                  seen->ordinal);
}

/* A kernel that strays poisons the context, where a copy would only be refused. */
static fp8d_status check_mapped(const survey *seen, const char *data, size_t bytes,
                                const cuda_memory_range *range, fp8d_error *error) {
  /* The address that kernels have for pinned memory depends on the context. */
  const bool needs_context = range->kind == CUDA_MEMORY_PINNED;
  cuda_visit visit;
  if (needs_context)
    FP8_TRY(cuda_device_enter(seen->ordinal < 0 ? range->ordinal : seen->ordinal, &visit, error));
  const bool is_mapped =
      cuda_driver_reaches(range, data) && cuda_driver_reaches(range, data + bytes - 1);
  if (needs_context) cuda_device_leave(&visit);
  if (is_mapped) return FP8D_OK;
  return fp8_fail(error, FP8D_INVALID, "%zu bytes at %p are not all mapped on the GPU", bytes,
                  (const void *)data);
}

static fp8d_status check_op(survey *seen, const fp8d_op *op, fp8d_error *error) {
  for (fp8_role role = 0; role < FP8_ROLE_COUNT; role++) {
    const fp8d_list *list = fp8_op_list(op, role);
    cuda_memory_range range = {CUDA_MEMORY_UNKNOWN};
    for (size_t i = 0; i < list->count; i++) {
      const fp8d_tensor *tensor = &list->tensors[i];
      const size_t bytes = tensor->place == FP8D_DEVICE ? (size_t)fp8_tensor_bytes(tensor) : 0;
      if (bytes == 0) continue;
      fp8d_status status = check_memory(tensor->data, bytes, &range, error);
      if (!status) status = check_gpu(seen, tensor->data, &range, error);
      if (!status) status = check_mapped(seen, tensor->data, bytes, &range, error);
      if (status == FP8D_INVALID) fp8_error_prefix(error, "%s[%zu]", fp8_role_name(role), i);
      FP8_TRY(status);
    }
  }
  return FP8D_OK;
}

fp8d_status cuda_check_tensors(const fp8d_op *ops, size_t count, int *ordinal, fp8d_error *error) {
  FP8_TRY(cuda_driver_start(NULL, error));
  survey seen = {*ordinal, *ordinal >= 0, -1};
  for (size_t i = 0; i < count; i++) {
    const fp8d_status status = check_op(&seen, &ops[i], error);
    if (status == FP8D_INVALID) fp8_error_name_op(error, ops, i);
    FP8_TRY(status);
  }
  *ordinal = seen.ordinal >= 0 ? seen.ordinal : seen.host_ordinal;
  return *ordinal >= 0 ? FP8D_OK : CUDA_CALL(error, cudaGetDevice, ordinal);
}
