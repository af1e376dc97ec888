/* The batches that gpu_speed times. torch_speed.py has the same formulas under the same names. */
#pragma once

#include "core/ops.h"

typedef enum speed_group {
  SPEED_DEVICE, /* one large tensor */
  SPEED_LIST,   /* many tensors of different sizes, in a kept plan */
  SPEED_HOST    /* one tensor in pinned host memory */
} speed_group;

typedef struct speed_case {
  const char *name;
  speed_group group;
  fp8d_op_kind kind;
  const char *scaling;
  double traffic;    /* bytes read plus written per element, in passes that cannot be avoided */
  double copy_share; /* the target; 0 if the case is only reported */
  double torch_gain; /* how many times as fast as PyTorch and torchao it should be, or 0 */
  bool given_scale, transposed, fnuz, fp4, search;
  int64_t rows, cols; /* of one tensor; 0 rows are as many as fill a buffer */
} speed_case;

extern const speed_case speed_cases[];
extern const size_t speed_case_count;

/* The one whose host time is measured. */
extern const speed_case speed_small_call;

enum { SPEED_BUFFERS = 5 };

/* Device buffers of `bytes` each: random bf16 values, which also make finite f32 values; random FP8
 * codes; and three for outputs and state. The host ones are an input and an output. */
typedef struct speed_memory {
  char *device[SPEED_BUFFERS];
  char *host[2];
  char *scalars; /* on the device: 1.0 as f32, then zeros */
  int64_t bytes, host_bytes;
  size_t list_length;
} speed_memory;

enum { SPEED_SCALAR_BYTES = 64 };

/* Returns the elements that `op` works on, or 0 if memory runs out. */
int64_t speed_build(const speed_case *test, const speed_memory *memory, fp8_arena *arena,
                    fp8d_op *op);
