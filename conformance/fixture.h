/* A fixture is a case made concrete: buffers with their first content, and a batch that uses them.
 */
#pragma once

#include <setjmp.h>

#include "conformance/case.h"
#include "conformance/reference/reference.h"
#include "core/ops.h"

typedef struct conf_buffer {
  char *data;
  int64_t bytes;
  fp8d_dtype dtype;
  int skew;            /* its distance from a multiple of 64 bytes in the target's memory */
  int temp;            /* if not 0, the target knows it as that temporary */
  int witness;         /* if not 0, the buffer to which the batch copies this temporary */
  int twin;            /* if not 0, a buffer that must end with the very same bytes */
  const void *literal; /* if set, what the reference itself must leave here */
  int64_t offset;      /* in the target's memory */
} conf_buffer;

/* Most operations are run by both sides. */
typedef enum conf_side { CONF_BOTH_SIDES, CONF_TARGET_ONLY, CONF_REFERENCE_ONLY } conf_side;

typedef struct conf_fixture_op {
  fp8d_op op; /* its tensors point into buffers, whose index is in `temp` */
  conf_side side;
} conf_fixture_op;

/* A zeroed fixture is ready to be built, any number of times. */
typedef struct conf_fixture {
  fp8_arena arena;
  conf_case spec;
  conf_buffer *buffers; /* from index 1 */
  conf_fixture_op *ops;
  int buffer_count, buffer_capacity, op_count, op_capacity, temps, names;
  int64_t elements;
  bool bitwise; /* NaN must keep its payload */
  uint64_t random;
  jmp_buf out_of_memory;
} conf_fixture;

fp8d_status conf_fixture_build(conf_fixture *fixture, const conf_case *spec, fp8d_error *error);
/* Runs the reference, which turns the buffers into what is expected. */
fp8d_status conf_fixture_solve(conf_fixture *fixture, const ref_sum_judge *judge,
                               fp8d_error *error);
void conf_fixture_free(conf_fixture *fixture);

static inline conf_buffer *conf_fixture_buffer(const conf_fixture *fixture,
                                               const fp8d_tensor *tensor) {
  return &fixture->buffers[tensor->temp];
}
