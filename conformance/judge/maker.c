#include "conformance/judge/maker.h"

#include <float.h>
#include <stdio.h>

judge_case *judge_add_case(judge_maker *maker, const char *group, int number, judge_case spec) {
  if (maker->status) return NULL;
  snprintf(spec.name, sizeof spec.name, "%s-%s-%d", group, fp8d_dtype_name(spec.dtype), number);
  judge_case *added = fp8_arena_copy(maker->arena, &spec, 1, sizeof spec);
  if (!added) {
    maker->status = fp8_fail_memory(maker->error);
    return NULL;
  }
  *maker->last = added;
  maker->last = &added->next;
  if (judge_case_skip_if_outside(added, maker->question)) return NULL;
  maker->random = maker->question->seed;
  for (const char *letter = added->name; *letter; letter++)
    maker->random = (maker->random + (uint8_t)*letter) * 0x9E3779B97F4A7C15U;
  maker->status = judge_case_allocate(added, maker->question, maker->arena, maker->error);
  return maker->status ? NULL : added;
}

double judge_uniform(judge_maker *maker) {
  maker->random = maker->random * 6364136223846793005U + 1442695040888963407U;
  return (double)((maker->random >> 11) + 1) * 0x1p-53;
}

uint32_t judge_random(judge_maker *maker, uint32_t limit) {
  return (uint32_t)((1 - judge_uniform(maker)) * limit);
}

double judge_gaussian(judge_maker *maker) {
  const double radius = sqrt(-2 * log(judge_uniform(maker)));
  return radius * cos(2 * M_PI * judge_uniform(maker));
}

float judge_largest(fp8d_dtype dtype) {
  return dtype == FP8D_F32 ? FLT_MAX : dtype == FP8D_F16 ? 65504 : 0x1.FEp127F;
}

float judge_least_normal(fp8d_dtype dtype) { return dtype == FP8D_F16 ? 0x1p-14F : FLT_MIN; }

void judge_store(const judge_tensor *to, int64_t index, double value) {
  const fp8d_dtype dtype = to->tensor.dtype;
  if (isfinite(value)) value = copysign(fmin(fabs(value), judge_largest(dtype)), value);
  ref_write(dtype, (char *)to->tensor.data + index * fp8_dtype_bytes(dtype), value);
}
