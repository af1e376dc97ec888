/* A scene is a case made concrete: buffers with their first content, and a batch that uses them. */
#pragma once

#include <setjmp.h>

#include "conformance/case.h"
#include "conformance/reference/reference.h"
#include "core/ops.h"

typedef struct fp8_buffer {
  char *data;
  int64_t bytes;
  fp8d_dtype dtype;
  int skew;            /* its distance from a multiple of 64 bytes in the target's memory */
  int temp;            /* if not 0, the target knows it as that temporary */
  int witness;         /* if not 0, the buffer to which the batch copies this temporary */
  int twin;            /* if not 0, a buffer that must end with the very same bytes */
  const void *literal; /* if set, what the reference itself must leave here */
  int64_t offset;      /* in the target's memory */
} fp8_buffer;

/* Most operations are run by both sides. */
typedef enum fp8_side { FP8_BOTH_SIDES, FP8_TARGET_ONLY, FP8_REFERENCE_ONLY } fp8_side;

typedef struct fp8_scene_op {
  fp8d_op op; /* its tensors point into buffers, whose index is in `temp` */
  fp8_side side;
} fp8_scene_op;

/* A zeroed scene is ready to be built, any number of times. */
typedef struct fp8_scene {
  fp8_arena arena;
  fp8_case spec;
  fp8_buffer *buffers; /* from index 1 */
  fp8_scene_op *ops;
  int buffer_count, buffer_capacity, op_count, op_capacity, temps, names;
  int64_t elements;
  bool bitwise; /* NaN must keep its payload */
  uint64_t random;
  jmp_buf out_of_memory;
} fp8_scene;

fp8d_status fp8_scene_build(fp8_scene *scene, const fp8_case *spec, fp8d_error *error);
/* Runs the reference, which turns the buffers into what is expected. */
fp8d_status fp8_scene_solve(fp8_scene *scene, const fp8_sum_judge *judge, fp8d_error *error);
void fp8_scene_free(fp8_scene *scene);

static inline fp8_buffer *fp8_scene_buffer(const fp8_scene *scene, const fp8d_tensor *tensor) {
  return &scene->buffers[tensor->temp];
}
