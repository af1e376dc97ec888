/* Naming and shrinking cases. */
#include "conformance/case.h"

#include <inttypes.h>
#include <stdarg.h>
#include <stdio.h>
#include <string.h>

#include "core/parameters.h"

const conf_scaling conf_case_scalings[] = {
    [CONF_BY_TENSOR] = {"tensor", FP8D_TILE_TENSOR, FP8D_F32},
    [CONF_BY_ROW] = {"row", FP8D_TILE_ROW, FP8D_F32},
    [CONF_BY_COLUMN] = {"column", FP8D_TILE_COLUMN, FP8D_F32},
    [CONF_BY_GROUP] = {"group", FP8D_TILE_GROUP, FP8D_F32},
    [CONF_BY_BLOCK] = {"block", FP8D_TILE_BLOCK, FP8D_F32},
    [CONF_BY_MX] = {"mx", FP8D_TILE_MX, FP8D_E8M0},
    [CONF_BY_3X5] = {"tile-3-5", {3, 5}, FP8D_F32},
    [CONF_BY_1X7] = {"tile-1-7", {1, 7}, FP8D_F32},
    [CONF_BY_ALLX48] = {"tile-all-48", {FP8D_ALL, 48}, FP8D_F32},
    [CONF_BY_2XALL] = {"tile-2-all", {2, FP8D_ALL}, FP8D_F32},
    [CONF_BY_32X1_MX] = {"mx-32-1", {32, 1}, FP8D_E8M0},
    [CONF_BY_1X1] = {"tile-1-1", {1, 1}, FP8D_F32},
    [CONF_BY_256X256] = {"tile-256-256", {256, 256}, FP8D_F32},
    [CONF_BY_257X256] = {"tile-257-256", {257, 256}, FP8D_F32},
    [CONF_BY_NV] = {"nv", FP8D_TILE_NV, FP8D_E4M3FN},
    [CONF_BY_NV2D] = {"nv2d", FP8D_TILE_NV2D, FP8D_E4M3FN},
};

static const struct {
  const char *name;
  bool has_format, has_scaling;
} kinds[CONF_CASE_KINDS] = {
    [FP8D_OP_QUANTIZE] = {"quantize", true, true},
    [FP8D_OP_DEQUANTIZE] = {"dequantize", true, true},
    [FP8D_OP_AMAX] = {"amax", false, true},
    [FP8D_OP_L2NORM] = {"l2norm"},
    [FP8D_OP_SCALE] = {"scale"},
    [FP8D_OP_MEAN] = {"mean"},
    [FP8D_OP_CLIP] = {"clip"},
    [FP8D_OP_COMPUTE_SCALE] = {"compute_scale", true, true},
    [FP8D_OP_CONVERT] = {"convert", true, true},
    [FP8D_OP_TRANSPOSE] = {"transpose"},
    [FP8D_OP_COPY] = {"copy"},
    [FP8D_OP_ZERO] = {"zero"},
    [FP8D_OP_SUM] = {"sum"},
    [FP8D_OP_FINISH_SUMS] = {"finish_sums"},
    [FP8D_OP_ADAM] = {"adam", true, true},
    [FP8D_OP_ADVANCE] = {"advance"},
    [FP8D_OP_UPDATE_SCALES] = {"update_scales", true},
    [FP8D_OP_RECONCILE] = {"reconcile", true, true},
    [FP8D_OP_SGD] = {"sgd"},
    [FP8D_OP_SWIZZLE] = {"swizzle"},
    [CONF_CASE_TO_FP4] = {"quantize", true, true},
    [CONF_CASE_FROM_FP4] = {"dequantize", true, true},
    [CONF_CASE_FP4_SHARDS] = {"shards", true, true},
    [CONF_CASE_FP4_RESIDENT] = {"changes", true, true},
    [CONF_CASE_SWIZZLED_MX] = {"swizzled", true},
    [CONF_CASE_WORKED] = {"literal"},
    [CONF_CASE_ALL_CASTS] = {"all_casts"},
    [CONF_CASE_SHARDED] = {"shards", true, true},
    [CONF_CASE_DELAYED] = {"steps", true},
    [CONF_CASE_REALIGNED] = {"realigned"},
    [CONF_CASE_OPTIMIZER] = {"optimizer", true, true},
    [CONF_CASE_COMPACT_ADAM] = {"compact_adam"},
    [CONF_CASE_CLIP_CHAIN] = {"clip_chain"},
    [CONF_CASE_ROUND_TRIP] = {"round_trip", true, true},
    [CONF_CASE_SPLIT_NORM] = {"split_norm"},
    [CONF_CASE_RESIDENT] = {"changes", true, true},
    [CONF_CASE_RECIPE] = {"steps", true, true},
};

__attribute__((format(printf, 2, 3))) static void append(conf_case_text *to, const char *format,
                                                         ...) {
  const size_t used = strlen(to->text);
  va_list arguments;
  va_start(arguments, format);
  vsnprintf(to->text + used, sizeof to->text - used, format, arguments);
  va_end(arguments);
}

static const char *dtype_name(int dtype) {
  return dtype == CONF_MIXED ? "various" : fp8d_dtype_name(dtype);
}

static void append_dtypes(conf_case_text *to, const conf_case *spec) {
  int from = spec->in, result = kinds[spec->kind].has_format ? spec->format : 0;
  if (spec->kind == FP8D_OP_CONVERT) from = spec->x_format;
  const bool dequantizes = spec->kind == FP8D_OP_DEQUANTIZE || spec->kind == CONF_CASE_FROM_FP4;
  if (dequantizes) from = spec->format;
  if (dequantizes || spec->kind == FP8D_OP_SCALE) result = spec->out;
  append(to, "/%s", dtype_name(from));
  if (spec->kind == FP8D_OP_SGD || spec->kind == CONF_CASE_COMPACT_ADAM) result = spec->out;
  if (result) append(to, "-%s", dtype_name(result));
  if (spec->moments) append(to, "-%s", dtype_name(spec->moments));
}

conf_case_text conf_case_name(const conf_case *spec) {
  conf_case_text name = {""};
  append(&name, "%s/%s", spec->group, kinds[spec->kind].name);
  if (spec->kind != CONF_CASE_WORKED) {
    append_dtypes(&name, spec);
    if (kinds[spec->kind].has_scaling) append(&name, "/%s", conf_case_scalings[spec->scaling].name);
    append(&name, spec->rank ? "/" : "/scalar");
    for (int d = 0; d < spec->rank; d++) append(&name, "%s%" PRId64, d ? "x" : "", spec->shape[d]);
    if (spec->other) append(&name, "+%d", spec->other);
    if (spec->tensors > 1) append(&name, "/%d-tensors", spec->tensors);
  }
  append(&name, "/#%d", spec->index);
  return name;
}

#define WORDS(...) ((const char *const[]){__VA_ARGS__})

static void append_choice(conf_case_text *to, const char *field, int value,
                          const char *const *words) {
  if (value) append(to, " %s=%s", field, words[value]);
}

static void append_bits(conf_case_text *to, int bits, const char *const *words) {
  for (int bit = 0; bits >> bit; bit++)
    if (bits >> bit & 1) append(to, " %s", words[bit]);
}

conf_case_text conf_case_describe(const conf_case *spec) {
  conf_case_text text = conf_case_name(spec);
#define X(name) #name,
  append_bits(&text, spec->with, WORDS(CONF_EXTRAS(X)));
#undef X
  append_bits(&text, spec->options, fp8_option_names);
  append_choice(&text, "scale", spec->scale,
                WORDS("", "random", "one", "third", "large", "tiny", "huge"));
  append_choice(
      &text, "fill", spec->fill,
      WORDS("", "sparse", "tiny", "huge", "finite", "bits", "constant", "counting", "boundaries"));
  append_choice(&text, "plant", spec->plant, WORDS("", "nan", "inf", "peak"));
  if (spec->plant) append(&text, "@%s", WORDS("first", "middle", "last")[spec->spot]);
  append_choice(&text, "scalars", spec->form, WORDS("", "packed", "shared"));
  append_choice(&text, "layout", spec->layout,
                WORDS("", "off-by-elements", "off-by-bytes", "after-guard", "before-guard"));
  if (spec->x_scaling) append(&text, " x_scaling=%s", conf_case_scalings[spec->x_scaling].name);
  if (spec->epsilon) append(&text, " epsilon=%d", spec->epsilon);
  if (spec->history) append(&text, " history=%d", spec->history);
  if (spec->steps > 1) append(&text, " steps=%d", spec->steps);
  if (spec->variant) append(&text, " variant=%d", spec->variant);
  return text;
}

/* Takes a half, an eighth, a 32nd and so on, and in the last way one. */
enum { WAYS_DOWN = 8 };

static int64_t reduced(int64_t size, int way) {
  if (size <= 1) return size;
  return size - (way == WAYS_DOWN - 1 ? 1 : size >> (2 * way + 1));
}

static void drop_unit_dimension(conf_case *spec) {
  if (spec->rank < 2 || spec->shape[0] != 1) return;
  spec->rank--;
  memmove(spec->shape, spec->shape + 1, (size_t)spec->rank * sizeof *spec->shape);
}

bool conf_case_simplify(conf_case *spec, int way) {
  int *const counts[] = {&spec->tensors, &spec->steps, &spec->other, &spec->history};
  if (way < CONF_COUNT_OF(counts) * WAYS_DOWN) {
    int *count = counts[way / WAYS_DOWN];
    *count = (int)reduced(*count, way % WAYS_DOWN);
    return true;
  }
  way -= CONF_COUNT_OF(counts) * WAYS_DOWN;
  if (way < spec->rank * WAYS_DOWN) {
    spec->shape[way / WAYS_DOWN] = reduced(spec->shape[way / WAYS_DOWN], way % WAYS_DOWN);
    drop_unit_dimension(spec);
    return true;
  }
  way -= spec->rank * WAYS_DOWN;
  int *const choices[] = {&spec->other,   &spec->layout,  &spec->form,      &spec->plant,
                          &spec->epsilon, &spec->scaling, &spec->x_scaling, &spec->fill};
  if (way < CONF_COUNT_OF(choices)) {
    *choices[way] = 0;
    return true;
  }
  way -= CONF_COUNT_OF(choices);
  enum { BITS = 30 };
  if (way >= 2 * BITS) return false;
  *(way < BITS ? &spec->with : &spec->options) &= ~(1 << way % BITS);
  return true;
}
