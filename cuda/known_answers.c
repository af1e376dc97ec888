/* A GPU, a driver or a build that rounds differently must never produce a checkpoint. */
#include <fenv.h>
#include <math.h>
#include <stdlib.h>

#include "core/rules.h"
#include "cuda/device.h"

enum { FORMATS = 4, ROWS = 32, COLS = 128, VALUES = ROWS * COLS, CODES = 256 };

/* Small enough to make subnormal results. */
#define TINY_SCALE 0x1.8p-130F

typedef struct exam {
  float values[VALUES];
  uint8_t codes[CODES];
  float counts[CODES];
  float one, tiny;

  uint8_t cast[FORMATS][VALUES], by_row[FORMATS][VALUES];
  float row_scales[FORMATS][ROWS];
  float decoded[FORMATS][CODES];
  double sum;
} exam;

static fp8d_dtype dtype_of(int format) { return (fp8d_dtype)(FP8D_E5M2 + format); }

/* Every tie of every format, and the value just above it. */
static void set_questions(exam *paper) {
  for (uint32_t i = 0; i < VALUES; i++)
    paper->values[i] =
        fp8_from_bits((i & 1) << 31 | (((95U << 4) + (i >> 2)) << 19) | (i >> 1 & 1));
  const float specials[] = {0.0F, -0.0F, 0x1p-140F, NAN, INFINITY, -INFINITY};
  memcpy(paper->values, specials, sizeof specials);
  for (int i = 0; i < CODES; i++) {
    paper->codes[i] = (uint8_t)i;
    paper->counts[i] = (float)i;
  }
  paper->one = 1;
  paper->tiny = TINY_SCALE;
}

static fp8d_status start(fp8_backend *backend, fp8d_op op, fp8d_error *error) {
  fp8_task task;
  fp8_task_of(&op, 0, &task);
  return backend->methods->launch(backend, 0, &task, 1, error);
}

static fp8d_tensor matrix(fp8d_dtype dtype, int64_t cols, void *data) {
  return (fp8d_tensor){.dtype = dtype, .rank = 2, .shape = {ROWS, cols}, .data = data};
}

static fp8d_status start_format(fp8_backend *backend, exam *paper, int format, fp8d_error *error) {
  const fp8d_dtype dtype = dtype_of(format);
  const fp8d_tensor values = matrix(FP8D_F32, COLS, paper->values);
  const fp8d_tensor one = fp8_vector(FP8D_F32, 1, &paper->one);
  const fp8d_tensor cast = matrix(dtype, COLS, paper->cast[format]);
  FP8_TRY(start(backend,
                FP8D_OP(FP8D_OP_QUANTIZE, .x = {&values, 1}, .out = {&cast, 1}, .scale = {&one, 1}),
                error));
  const fp8d_tensor by_row = matrix(dtype, COLS, paper->by_row[format]);
  const fp8d_tensor scales = matrix(FP8D_F32, 1, paper->row_scales[format]);
  FP8_TRY(start(backend,
                FP8D_OP(FP8D_OP_QUANTIZE, .x = {&values, 1}, .out = {&by_row, 1},
                        .scale_inv = {&scales, 1}, .tile = FP8D_TILE_ROW),
                error));
  const fp8d_tensor codes = fp8_vector(dtype, CODES, paper->codes);
  const fp8d_tensor tiny = fp8_vector(FP8D_F32, 1, &paper->tiny);
  const fp8d_tensor decoded = fp8_vector(FP8D_F32, CODES, paper->decoded[format]);
  return start(
      backend,
      FP8D_OP(FP8D_OP_DEQUANTIZE, .x = {&codes, 1}, .out = {&decoded, 1}, .scale_inv = {&tiny, 1}),
      error);
}

static fp8d_status start_all(fp8_backend *backend, exam *paper, fp8d_error *error) {
  for (int format = 0; format < FORMATS; format++)
    FP8_TRY(start_format(backend, paper, format, error));
  const fp8d_tensor counts = fp8_vector(FP8D_F32, CODES, paper->counts);
  const fp8d_tensor sum = fp8_vector(FP8D_F64, 1, &paper->sum);
  return start(backend, FP8D_OP(FP8D_OP_SUM, .x = {&counts, 1}, .each = {&sum, 1}), error);
}

static bool is_cast_right(const float *values, float scale, const uint8_t *codes, int count,
                          fp8_format format, bool keep_inf) {
  for (int i = 0; i < count; i++)
    if (codes[i] != fp8_encode(values[i] * scale, format, !(keep_inf && isinf(values[i]))))
      return false;
  return true;
}

/* What went wrong in one format, or NULL. */
static const char *first_mistake(const exam *paper, int index) {
  const fp8_format format = fp8_format_of(dtype_of(index));
  if (!is_cast_right(paper->values, 1, paper->cast[index], VALUES, format, false))
    return "casting to";
  for (int row = 0; row < ROWS; row++) {
    const float *values = &paper->values[row * COLS];
    float amax = 0;
    for (int col = 0; col < COLS; col++)
      if (isfinite(values[col])) amax = fmaxf(amax, fabsf(values[col]));
    const float scale = fp8_scale_from_amax(amax, format.max, 0, false);
    if (paper->row_scales[index][row] != 1 / scale ||
        !is_cast_right(values, scale, &paper->by_row[index][row * COLS], COLS, format, true))
      return "scaling rows to";
  }
  for (int code = 0; code < CODES; code++) {
    const float expected = fp8_decode((uint8_t)code, format) * paper->tiny;
    const float got = paper->decoded[index][code];
    if (isnan(expected) ? !isnan(got) : fp8_bits(got) != fp8_bits(expected)) return "decoding";
  }
  return NULL;
}

static fp8d_status mark(const exam *paper, fp8d_error *error) {
  for (int format = 0; format < FORMATS; format++) {
    const char *mistake = first_mistake(paper, format);
    if (mistake)
      return fp8_fail(error, FP8D_UNAVAILABLE, "it differs from the CPU in %s %s", mistake,
                      fp8d_dtype_name(dtype_of(format)));
  }
  if (paper->sum != CODES * (CODES - 1) * 0.5)
    return fp8_fail(error, FP8D_UNAVAILABLE, "it differs from the CPU in a sum");
  return FP8D_OK;
}

fp8d_status cuda_check_known_answers(fp8_backend *backend, fp8d_error *error) {
  exam *paper = calloc(1, sizeof *paper);
  if (!paper) return fp8_fail_memory(error);
  /* The caller's thread may flush subnormals, or round another way. */
  fenv_t callers;
  fegetenv(&callers);
  fesetenv(FE_DFL_ENV);
  set_questions(paper);
  fp8d_status status = start_all(backend, paper, error);
  const fp8d_status finished = backend->methods->finish(backend, 0, status ? NULL : error);
  if (status == FP8D_OK) status = finished;
  if (status == FP8D_OK) status = mark(paper, error);
  fesetenv(&callers);
  free(paper);
  return status;
}
