#include "client/lib/remote/merge.h"

#include <fenv.h>

void client_merge_seed(const client_merge *merge) {
  const size_t bytes = (size_t)fp8_tensor_bytes(&merge->target);
  if (merge->carries_sum)
    memcpy(merge->copy, merge->target.data, bytes);
  else
    memset(merge->copy, 0, bytes);
}

/* Flags, and floats that are not negative, have the order of their bits. */
static void raise_words(char *target, const char *copy, int64_t count) {
  for (int64_t i = 0; i < count; i++, target += sizeof(int32_t), copy += sizeof(int32_t)) {
    int32_t old = 0;
    int32_t new = 0;
    memcpy(&old, target, sizeof old);
    memcpy(&new, copy, sizeof new);
    if (new > old) memcpy(target, &new, sizeof new);
  }
}

static void add_sums(char *target, const char *copy, int64_t count, int64_t raised) {
  for (int64_t i = 0; i < count; i++, target += sizeof(double), copy += sizeof(double)) {
    double sum = 0;
    double part = 0;
    memcpy(&sum, target, sizeof sum);
    memcpy(&part, copy, sizeof part);
    if (i != raised)
      sum += part;
    else if (part > sum)
      sum = part;
    memcpy(target, &sum, sizeof sum);
  }
}

void client_merge_all(const client_merge *merges, size_t count) {
  if (!count) return;
  const int64_t max_error = offsetof(fp8d_stats, max_error) / sizeof(double);
  fenv_t callers;
  fegetenv(&callers);
  fesetenv(FE_DFL_ENV);
  for (const client_merge *merge = merges; merge < merges + count; merge++) {
    const fp8d_tensor *target = &merge->target;
    const int64_t elements = fp8_tensor_range(target).count;
    if (merge->carries_sum)
      memcpy(target->data, merge->copy, (size_t)fp8_tensor_bytes(target));
    else if (merge->operand->access == FP8_ADD)
      add_sums(target->data, merge->copy, elements,
               merge->operand->role == FP8_STATS ? max_error : -1);
    else
      raise_words(target->data, merge->copy, elements);
  }
  fesetenv(&callers);
}
