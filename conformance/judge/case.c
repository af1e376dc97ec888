#include "conformance/judge/case.h"

#include <stdio.h>
#include <stdlib.h>

#define EACH_ELEMENT ((fp8d_tile){1, 1})
#define EACH_COLUMN ((fp8d_tile)FP8D_TILE_COLUMN)
#define THE_WHOLE ((fp8d_tile)FP8D_TILE_TENSOR)

static judge_tensor tiled(const judge_case *c, const char *name, fp8d_dtype dtype, fp8d_tile tile) {
  judge_tensor made = {name, {dtype}, tile};
  fp8_scale_shape(&(fp8d_tensor){.rank = 2, .shape = {c->rows, c->cols}}, tile, &made.tensor);
  return made;
}

static judge_tensor flat(const judge_case *c, const char *name, fp8d_dtype dtype) {
  return (judge_tensor){name, fp8_vector(dtype, c->cols, NULL), EACH_COLUMN};
}

/* The codes, and then their scales. */
static int describe_quantized(const judge_case *c, const judge_question *q, judge_tensor *to) {
  to[0] = tiled(c, "codes", q->scheme.format, EACH_ELEMENT);
  if (!q->has_scales || q->operation == JUDGE_CAST) return 1;
  to[1] = tiled(c, "scale_inv", q->scheme.scale_dtype, q->scheme.tile);
  if (!fp8_scheme_is_nv(&q->scheme)) return 2;
  to[2] = tiled(c, "global_scale_inv", FP8D_F32, THE_WHOLE);
  return 3;
}

static void describe(judge_case *c, const judge_question *q) {
  judge_tensor *in = c->inputs;
  judge_tensor *out = c->outputs;
  switch (q->operation) {
  case JUDGE_QUANTIZE:
  case JUDGE_CAST:
    *in++ = tiled(c, "x", c->dtype, EACH_ELEMENT);
    if (q->operation == JUDGE_CAST && q->has_scales)
      *in++ = tiled(c, "scale", FP8D_F32, q->scheme.tile);
    out += describe_quantized(c, q, out);
    break;
  case JUDGE_DEQUANTIZE:
    in += describe_quantized(c, q, in);
    *out++ = tiled(c, "values", c->dtype, EACH_ELEMENT);
    break;
  case JUDGE_UPDATE:
    *in++ = tiled(c, "history", FP8D_F32, EACH_ELEMENT);
    *in++ = flat(c, "scale", FP8D_F32);
    *out = tiled(c, "new_history", FP8D_F32, EACH_ELEMENT);
    out++->is_optional = true;
    *out++ = flat(c, "new_scale", FP8D_F32);
    break;
  case JUDGE_NORM:
    *in++ = tiled(c, "x", c->dtype, EACH_ELEMENT);
    *out++ = tiled(c, "norm", FP8D_F32, THE_WHOLE);
    break;
  case JUDGE_ADAM:
    *in++ = flat(c, "p", FP8D_F32);
    *in++ = flat(c, "grad", c->dtype);
    *in++ = flat(c, "m", FP8D_F32);
    *in++ = flat(c, "v", FP8D_F32);
    *out++ = flat(c, "new_p", FP8D_F32);
    *out++ = flat(c, "new_m", FP8D_F32);
    *out++ = flat(c, "new_v", FP8D_F32);
    break;
  }
  c->input_count = (int)(in - c->inputs);
  c->output_count = (int)(out - c->outputs);
}

fp8d_status judge_case_allocate(judge_case *c, const judge_question *question, fp8_arena *arena,
                                fp8d_error *error) {
  describe(c, question);
  for (int i = 0; i < c->input_count + c->output_count; i++) {
    fp8d_tensor *each =
        i < c->input_count ? &c->inputs[i].tensor : &c->outputs[i - c->input_count].tensor;
    each->data = fp8_arena_alloc(arena, (size_t)fp8_tensor_bytes(each), 1);
    if (!each->data) return fp8_fail_memory(error);
    memset(each->data, 0, (size_t)fp8_tensor_bytes(each));
  }
  return FP8D_OK;
}

bool judge_case_skip_if_outside(judge_case *c, const judge_question *question) {
  const bool has_rows = judge_has_tiles(question);
  if (!fp8_is_in_set(c->dtype, question->dtypes) && question->operation != JUDGE_UPDATE)
    snprintf(c->reason, sizeof c->reason, "the dtype is %s", fp8d_dtype_name(c->dtype));
  else if (c->values > question->values)
    snprintf(c->reason, sizeof c->reason, "the values are %s",
             c->values == JUDGE_ALL ? "not finite" : "extreme");
  else if (c->cols % question->col_multiple || (has_rows && c->rows % question->row_multiple))
    snprintf(c->reason, sizeof c->reason, "the shape is not a multiple of the limit");
  else
    return false;
  c->outcome = JUDGE_SKIPPED;
  return true;
}

uint32_t judge_bits_at(const judge_tensor *from, int64_t index) {
  const uint8_t *data = from->tensor.data;
  const int64_t size = fp8_dtype_bytes(from->tensor.dtype);
  if (fp8_is_fp4(from->tensor.dtype)) return data[index / 2] >> index % 2 * 4 & 15;
  uint32_t bits = 0;
  for (int64_t i = 0; i < size; i++) bits |= (uint32_t)data[index * size + i] << 8 * i;
  return bits;
}

void judge_set_bits(const judge_tensor *to, int64_t index, uint32_t bits) {
  uint8_t *data = to->tensor.data;
  const int64_t size = fp8_dtype_bytes(to->tensor.dtype);
  if (fp8_is_fp4(to->tensor.dtype))
    data[index / 2] =
        (uint8_t)(judge_bits_at(to, index ^ 1) << (index ^ 1) % 2 * 4 | bits << index % 2 * 4);
  else
    memcpy(data + index * size, &bits, (size_t)size);
}

float judge_value_at(const judge_tensor *from, int64_t index) {
  const fp8d_dtype dtype = from->tensor.dtype;
  if (fp8_is_fp4(dtype)) return ref_code_value(dtype, (int)judge_bits_at(from, index));
  return ref_read_float(dtype, (const char *)from->tensor.data + index * fp8_dtype_bytes(dtype));
}

int64_t judge_case_length(const judge_case *c, int64_t row) {
  int64_t length = c->cols;
  while (length > 1 && !judge_bits_at(c->inputs, row * c->cols + length - 1)) length--;
  return fp8_min(fp8_ceil_div(length, JUDGE_NORM_BLOCK) * JUDGE_NORM_BLOCK, c->cols);
}

fp8d_status judge_case_crop(const judge_case *c, const judge_question *question, fp8_range rows,
                            fp8_range cols, fp8_arena *arena, judge_case *part, fp8d_error *error) {
  *part = (judge_case){"", c->role, c->dtype, rows.count, cols.count, c->step, c->values};
  snprintf(part->name, sizeof part->name, "%s", c->name);
  FP8_TRY(judge_case_allocate(part, question, arena, error));
  for (int i = 0; i < c->input_count; i++) {
    const fp8_grid from = judge_grid_of(c, c->inputs[i].tile);
    const fp8_grid to = judge_grid_of(part, c->inputs[i].tile);
    for (int64_t row = 0; row < rows.count; row += to.tile_rows) {
      for (int64_t col = 0; col < cols.count; col += to.tile_cols) {
        const int64_t source = fp8_tile_of(&from, (rows.first + row) * c->cols + cols.first + col);
        judge_set_bits(&part->inputs[i], fp8_tile_of(&to, row * cols.count + col),
                       judge_bits_at(&c->inputs[i], source));
      }
    }
  }
  return FP8D_OK;
}

/* An element's input and answer. For e2m1 that takes in the other half of its byte, so that swapped
 * halves can be tried. */
static uint64_t key_of(const judge_case *c, int64_t index) {
  uint64_t key = 0;
  const judge_tensor *both[] = {c->inputs, c->outputs};
  for (int i = 0; i < 2; i++) {
    key = key << 32 | judge_bits_at(both[i], index);
    if (fp8_is_fp4(both[i]->tensor.dtype)) key |= judge_bits_at(both[i], index ^ 1) << 4;
  }
  return key;
}

enum { RECENT = 1024 };

/* Large tiles repeat a few values, so a small table of recent witnesses finds most repeats. */
static int32_t index_tile(judge_case *c, const fp8_grid *grid, int64_t top, int64_t left,
                          bool every, int32_t count, int32_t recent[RECENT]) {
  const int32_t first = count;
  for (int64_t row = top; row < fp8_min(top + grid->tile_rows, c->rows); row++) {
    for (int64_t col = left; col < fp8_min(left + grid->tile_cols, c->cols); col++) {
      const int32_t index = (int32_t)(row * c->cols + col);
      const uint64_t key = key_of(c, index);
      int32_t *seen = &recent[(key * 0x9E3779B97F4A7C15U >> 40) % RECENT];
      int32_t *other = &recent[(key * 0xBF58476D1CE4E5B9U >> 40) % RECENT];
      if (*seen >= first && key_of(c, c->witnesses[*seen].index) != key) seen = other;
      if (!every && *seen >= first && key_of(c, c->witnesses[*seen].index) == key) {
        c->witnesses[*seen].count++;
      } else {
        *seen = count;
        c->witnesses[count++] = (judge_witness){index, 1};
      }
    }
  }
  return count;
}

fp8d_status judge_case_index(judge_case *c, const judge_question *question, bool every,
                             fp8_arena *arena, fp8d_error *error) {
  if (!judge_has_tiles(question)) return FP8D_OK;
  const fp8_grid grid = judge_grid_of(c, question->scheme.tile);
  const int64_t tiles = fp8_ceil_div(c->rows, grid.tile_rows) * grid.tiles_across;
  c->witnesses = fp8_arena_alloc(arena, (size_t)(c->rows * c->cols), sizeof *c->witnesses);
  c->tile_ends = fp8_arena_alloc(arena, (size_t)tiles, sizeof *c->tile_ends);
  if (!c->witnesses || !c->tile_ends) return fp8_fail_memory(error);
  int32_t recent[RECENT];
  memset(recent, -1, sizeof recent);
  int32_t count = 0;
  int64_t tile = 0;
  for (int64_t top = 0; top < c->rows; top += grid.tile_rows)
    for (int64_t left = 0; left < c->cols; left += grid.tile_cols)
      c->tile_ends[tile++] = count = index_tile(c, &grid, top, left, every, count, recent);
  return FP8D_OK;
}
