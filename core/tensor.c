#include "core/tensor.h"

#include <inttypes.h>
#include <stdio.h>

fp8d_status fp8_name_check(const char *name, fp8d_error *error) {
  if (!name || !*name) return fp8_fail(error, FP8D_INVALID, "the name is empty");
  const size_t length = strnlen(name, FP8D_MAX_NAME + 1);
  if (length > FP8D_MAX_NAME)
    return fp8_fail(error, FP8D_LIMIT, "the name is past the name length limit of %d bytes",
                    FP8D_MAX_NAME);
  if (!fp8_is_utf8(name, length))
    return fp8_fail(error, FP8D_INVALID, "the name '%s' is not UTF-8", name);
  return FP8D_OK;
}

static fp8d_status check_shape(const fp8d_tensor *tensor, fp8d_error *error) {
  if (tensor->rank < 0) return fp8_fail(error, FP8D_INVALID, "the rank is negative");
  if (tensor->rank > FP8D_MAX_RANK)
    return fp8_fail(error, FP8D_LIMIT, "rank %d is past the rank limit of %d", tensor->rank,
                    FP8D_MAX_RANK);
  int64_t product = 1;
  for (int i = 0; i < tensor->rank; i++) {
    if (tensor->shape[i] < 0)
      return fp8_fail(error, FP8D_INVALID, "shape %s has a negative dimension",
                      fp8_shape_of(tensor).text);
    if (__builtin_mul_overflow(product, fp8_max(tensor->shape[i], 1), &product) ||
        product > FP8_MAX_ELEMENTS)
      return fp8_fail(error, FP8D_LIMIT, "shape %s is past the limit of 2^48 elements",
                      fp8_shape_of(tensor).text);
  }
  return FP8D_OK;
}

static fp8d_status check_shard(const fp8d_tensor *tensor, int64_t elements, fp8d_error *error) {
  if (tensor->first >= 0 && tensor->count >= 0 && tensor->count <= elements &&
      tensor->first <= elements - tensor->count)
    return FP8D_OK;
  return fp8_fail(error, FP8D_INVALID,
                  "a shard of %" PRId64 " elements from %" PRId64 " lies outside the tensor",
                  tensor->count, tensor->first);
}

fp8d_status fp8_check_pairs(const fp8d_tensor *tensor, fp8d_error *error) {
  if (tensor->rank == 0 || tensor->shape[tensor->rank - 1] % 2)
    return fp8_fail(error, FP8D_INVALID,
                    "e2m1 has two elements to a byte, so shape %s needs an even last dimension",
                    fp8_shape_of(tensor).text);
  if (tensor->is_shard && (tensor->first | tensor->count) % 2)
    return fp8_fail(error, FP8D_INVALID,
                    "e2m1 has two elements to a byte, so a shard must start and end at even ones");
  return FP8D_OK;
}

static fp8d_status check_place(const fp8d_tensor *tensor, fp8d_error *error) {
  if (tensor->part > (tensor->place == FP8D_RESIDENT ? FP8D_PART_STORAGE : FP8D_PART_DATA))
    return fp8_fail(error, FP8D_INVALID, "it has no part %d", tensor->part);
  switch (tensor->place) {
  case FP8D_HOST:
  case FP8D_DEVICE:
    if (tensor->data || fp8_tensor_range(tensor).count == 0) return FP8D_OK;
    return fp8_fail(error, FP8D_INVALID, "its data pointer is NULL");
  case FP8D_RESIDENT: return fp8_name_check(tensor->name, error);
  case FP8D_TEMP:
    if (tensor->temp < FP8D_MAX_TEMPS) return FP8D_OK;
    return fp8_fail(error, FP8D_LIMIT, "temporary %" PRIu32 " is past the limit of %d temporaries",
                    tensor->temp, FP8D_MAX_TEMPS);
  default: return fp8_fail(error, FP8D_INVALID, "place %d is unknown", tensor->place);
  }
}

fp8d_status fp8_tensor_check(const fp8d_tensor *tensor, fp8d_error *error) {
  const bool as_stored = tensor->place == FP8D_RESIDENT && tensor->dtype == FP8D_DTYPE_UNSET;
  if (!as_stored && !fp8_dtype_bits(tensor->dtype)) {
    if (tensor->dtype == FP8D_DTYPE_UNSET) return fp8_fail(error, FP8D_INVALID, "it has no dtype");
    return fp8_fail(error, FP8D_INVALID, "dtype %d is unknown", (int)tensor->dtype);
  }
  FP8_TRY(check_shape(tensor, error));
  if (tensor->is_shard)
    FP8_TRY(check_shard(tensor, as_stored ? FP8_MAX_ELEMENTS : fp8_tensor_elements(tensor), error));
  if (fp8_is_fp4(tensor->dtype)) FP8_TRY(fp8_check_pairs(tensor, error));
  return check_place(tensor, error);
}

fp8d_tensor fp8_tensor_narrow(const fp8d_tensor *tensor, fp8_range range) {
  fp8d_tensor shard = *tensor;
  if (tensor->place <= FP8D_DEVICE && range.count > 0) {
    const int64_t bits = fp8_dtype_bits(tensor->dtype);
    const fp8_range held = {tensor->is_shard ? tensor->first : 0, 0};
    shard.data = (char *)tensor->data +
                 (fp8_byte_range(bits, range).first - fp8_byte_range(bits, held).first);
  }
  shard.is_shard = true;
  shard.first = range.first;
  shard.count = range.count;
  return shard;
}

void fp8_tensor_transpose_shape(fp8d_tensor *tensor) {
  if (tensor->rank == 0) tensor->shape[tensor->rank++] = 1;
  if (tensor->rank == 1) {
    tensor->shape[tensor->rank++] = 1;
    return;
  }
  int64_t *last = &tensor->shape[tensor->rank - 1];
  const int64_t cols = last[0];
  last[0] = last[-1];
  last[-1] = cols;
}

fp8_shape_text fp8_shape_of(const fp8d_tensor *tensor) {
  fp8_shape_text shape = {"["};
  size_t used = 1;
  for (int i = 0; i < tensor->rank; i++)
    used += (size_t)snprintf(shape.text + used, sizeof shape.text - used, "%s%" PRId64,
                             i ? "," : "", tensor->shape[i]);
  shape.text[used] = ']';
  return shape;
}
