/* The worked values of docs/numerics.md. Their results are written out, so they test the reference
 * as well. */
#include <float.h>

#include "conformance/cases/builders.h"

static fp8d_list new_floats(conf_fixture *fixture, const float *values, size_t bytes) {
  const fp8d_list list = conf_new_vector(fixture, FP8D_F32, (int64_t)(bytes / sizeof(float)));
  memcpy(list.tensors->data, values, bytes);
  fixture->elements += list.tensors->shape[0];
  return list;
}

static void expect(conf_fixture *fixture, fp8d_list list, const void *values, size_t bytes) {
  const fp8d_list copy = conf_new_vector(fixture, FP8D_U8, (int64_t)bytes);
  conf_fixture_buffer(fixture, list.tensors)->literal = memcpy(copy.tensors->data, values, bytes);
}

#define ARRAY(type, ...) (type[]){__VA_ARGS__}, sizeof((type[]){__VA_ARGS__})
#define FLOATS(...) new_floats(fixture, ARRAY(float, __VA_ARGS__))
#define EXPECT(list, type, ...) expect(fixture, list, ARRAY(type, __VA_ARGS__))

static fp8d_list cast_unscaled(conf_fixture *fixture, fp8d_dtype format, uint32_t options,
                               fp8d_list x) {
  const fp8d_list out = conf_new_like(fixture, x, format);
  conf_add(fixture, FP8D_OP(FP8D_OP_QUANTIZE, .x = x, .out = out, .options = options,
                            .scale = conf_new_value(fixture, FP8D_F32, 1)));
  return out;
}

static void saturation(conf_fixture *fixture) {
  EXPECT(cast_unscaled(fixture, FP8D_E4M3FN, 0, FLOATS(448, 464, 465, -1000, INFINITY, NAN)),
         uint8_t, 0x7E, 0x7E, 0x7E, 0xFE, 0x7E, 0x7F);
}

static void no_saturation(conf_fixture *fixture) {
  EXPECT(cast_unscaled(fixture, FP8D_E4M3FN, FP8D_NO_SATURATE, FLOATS(464, 465, -1000)), uint8_t,
         0x7E, 0x7F, 0x7F);
  EXPECT(cast_unscaled(fixture, FP8D_E5M2, FP8D_NO_SATURATE, FLOATS(61439, 61440, -INFINITY, NAN)),
         uint8_t, 0x7B, 0x7C, 0xFC, 0x7F);
}

static void one_rounding(conf_fixture *fixture) {
  EXPECT(cast_unscaled(fixture, FP8D_E4M3FN, 0, FLOATS(1.0625F, 1.0625F + 0x1p-20F)), uint8_t, 0x38,
         0x39);
}

static void unsigned_zero(conf_fixture *fixture) {
  EXPECT(cast_unscaled(fixture, FP8D_E4M3FNUZ, 0, FLOATS(-0.0F, -1e-7F, 240, NAN)), uint8_t, 0x00,
         0x00, 0x7F, 0x80);
}

static void ranges(conf_fixture *fixture) {
  EXPECT(cast_unscaled(fixture, FP8D_E5M2, 0, FLOATS(57344, 0x1p-16F, -0.0F)), uint8_t, 0x7B, 1,
         128);
  EXPECT(cast_unscaled(fixture, FP8D_E4M3FN, 0, FLOATS(448, 0x1p-9F, -0.0F)), uint8_t, 0x7E, 1,
         128);
  EXPECT(cast_unscaled(fixture, FP8D_E5M2FNUZ, 0, FLOATS(57344, 0x1p-17F)), uint8_t, 0x7F, 1);
  EXPECT(cast_unscaled(fixture, FP8D_E4M3FNUZ, 0, FLOATS(240, 0x1p-10F)), uint8_t, 0x7F, 1);
}

/* Casts one value to e4m3fn with a derived scale, and expects `back` from dequantizing it. */
static fp8d_op round_trip(conf_fixture *fixture, float value, int scaling, uint32_t options,
                          float back) {
  const conf_scaling *by = &conf_case_scalings[scaling];
  const fp8d_list x = FLOATS(value), codes = conf_new_like(fixture, x, FP8D_E4M3FN);
  const fp8d_list scale_inv = conf_new_tiled(fixture, x, by->tile, by->dtype, false);
  const fp8d_op op = FP8D_OP(FP8D_OP_QUANTIZE, .x = x, .out = codes, .scale_inv = scale_inv,
                             .scale_out = conf_new_like(fixture, scale_inv, FP8D_F32),
                             .tile = by->tile, .options = options);
  conf_add(fixture, op);
  const fp8d_list out = conf_new_like(fixture, op.x, FP8D_F32);
  conf_add(fixture, FP8D_OP(FP8D_OP_DEQUANTIZE, .x = op.out, .scale_inv = op.scale_inv, .out = out,
                            .tile = by->tile));
  EXPECT(out, float, back);
  return op;
}

static void power_of_two(conf_fixture *fixture) {
  EXPECT(round_trip(fixture, 3, CONF_BY_TENSOR, FP8D_POW2, 3).scale_out, float, 128);
}

static void capped_scale(conf_fixture *fixture) {
  const fp8d_op op = round_trip(fixture, 1e-38F, CONF_BY_TENSOR, 0, 0x1.cp-127F);
  EXPECT(op.scale_out, float, FLT_MAX);
  EXPECT(op.scale_inv, float, 0x1p-128F);
}

static void infinity_among_numbers(conf_fixture *fixture) {
  const fp8d_list x = FLOATS(0.5F, INFINITY, 1000, 2000);
  const fp8d_list scale_inv = conf_new_value(fixture, FP8D_F32, 0);
  const fp8d_list e4m3 = conf_new_like(fixture, x, FP8D_E4M3FN);
  const fp8d_list e5m2 = conf_new_like(fixture, x, FP8D_E5M2);
  conf_add(fixture, FP8D_OP(FP8D_OP_QUANTIZE, .x = x, .out = e4m3, .scale_inv = scale_inv));
  conf_add(fixture, FP8D_OP(FP8D_OP_QUANTIZE, .x = x, .out = e5m2, .scale_inv = scale_inv));
  EXPECT(e4m3, uint8_t, 0x1E, 0x7F, 0x76, 0x7E);
  EXPECT(e5m2, uint8_t, 0x4B, 0x7C, 0x77, 0x7B);
}

static void mx_rules(conf_fixture *fixture) {
  EXPECT(round_trip(fixture, 957, CONF_BY_MX, 0, 960).scale_inv, uint8_t, 129);
  EXPECT(round_trip(fixture, 957, CONF_BY_MX, FP8D_MX_FLOOR, 896).scale_inv, uint8_t, 128);
  EXPECT(round_trip(fixture, 0, CONF_BY_MX, 0, 0).scale_inv, uint8_t, 0);
  const fp8d_op infinite = round_trip(fixture, INFINITY, CONF_BY_MX, 0, NAN);
  EXPECT(infinite.scale_inv, uint8_t, 0xFF);
  EXPECT(infinite.out, uint8_t, 0x7F);
}

static void e2m1_codes(conf_fixture *fixture) {
  EXPECT(
      cast_unscaled(fixture, FP8D_E2M1, 0,
                    FLOATS(0.25F, 0.26F, 0.75F, 1.25F, 1.75F, 2.5F, 3.5F, 5, 5.01F, 7, -0.1F, -6)),
      uint8_t, 0x10, 0x22, 0x44, 0x66, 0x77, 0xF8);
}

/* `global` is empty for mx. */
static void cast_two_units(conf_fixture *fixture, int scaling, fp8d_list global, fp8d_list *codes,
                           fp8d_list *scales) {
  const conf_scaling *by = &conf_case_scalings[scaling];
  const fp8d_list x = FLOATS(3, -1, 0.4F, 0.1F, [16] = 0.5F, 0.3F, -0.2F, 0.05F, [31] = 0);
  *codes = conf_new_like(fixture, x, FP8D_E2M1);
  *scales = conf_new_tiled(fixture, x, by->tile, by->dtype, false);
  conf_add(fixture, FP8D_OP(FP8D_OP_QUANTIZE, .x = x, .out = *codes, .tile = by->tile,
                            .scale_inv = *scales, .global_scale_inv = global));
}

static void fp4_scales(conf_fixture *fixture) {
  const fp8d_list global = conf_new_vector(fixture, FP8D_F32, 1);
  fp8d_list codes, scales;
  cast_two_units(fixture, CONF_BY_NV, global, &codes, &scales);
  EXPECT(global, float, 1.0F / 896);
  EXPECT(scales, uint8_t, 0x7E, 0x69);
  EXPECT(codes, uint8_t, 0xC7, 0x02, [8] = 0x67, 0x1C, [15] = 0);
  cast_two_units(fixture, CONF_BY_MX, (fp8d_list){0}, &codes, &scales);
  EXPECT(scales, uint8_t, 126);
  EXPECT(codes, uint8_t, 0xC7, 0x02, [8] = 0x12, 0x09, [15] = 0);
}

static fp8d_op add_sums(conf_fixture *fixture, fp8d_op_kind kind, fp8d_list x) {
  const fp8d_list total = conf_new_vector(fixture, FP8D_F32, 1);
  const fp8d_list each = conf_new_vector(fixture, FP8D_F32, (int64_t)x.count);
  const fp8d_op op = FP8D_OP(kind, .x = x, .total = total, .each = each,
                             .flag = conf_new_value(fixture, FP8D_I32, 0));
  conf_add(fixture, op);
  EXPECT(op.flag, int32_t, 0);
  return op;
}

static void norms(conf_fixture *fixture) {
  fp8d_tensor *x = conf_new_descriptors(fixture, 4);
  x[0] = FLOATS(3, 4).tensors[0];
  x[1] = x[2] = conf_new_vector(fixture, FP8D_F32, 0).tensors[0];
  x[3] = FLOATS(12).tensors[0];
  const fp8d_op op = add_sums(fixture, FP8D_OP_L2NORM, (fp8d_list){x, 4});
  EXPECT(op.each, float, 5, 0, 0, 12);
  EXPECT(op.total, float, 13);
}

static void large_norm(conf_fixture *fixture) {
  EXPECT(add_sums(fixture, FP8D_OP_L2NORM, FLOATS(1e20F, 1, 1)).total, float, 1e20F);
}

static void long_mean(conf_fixture *fixture) {
  const fp8d_list x = conf_fill_value(conf_new_vector(fixture, FP8D_F16, 100000), 0.001);
  fixture->elements = x.tensors->shape[0];
  EXPECT(add_sums(fixture, FP8D_OP_MEAN, x).total, float, 0x1.064p-10F);
}

static void scale_update(conf_fixture *fixture) {
  const fp8d_list history = FLOATS(2, 7, 1, 3), scale = FLOATS(1);
  fp8d_tensor *column = (fp8d_tensor *)history.tensors;
  column->shape[column->rank++] = 1;
  conf_add(fixture,
           FP8D_OP(FP8D_OP_UPDATE_SCALES, .x = history, .scale = scale, .format = FP8D_E4M3FN));
  EXPECT(history, float, 0, 1, 3, 2);
  EXPECT(scale, float, 64);
}

static void adam_step(conf_fixture *fixture) {
  const fp8d_list p = FLOATS(1), grad = FLOATS(2), m = FLOATS(0), v = FLOATS(0);
  const fp8d_list step = conf_new_value(fixture, FP8D_I64, 0);
  conf_add(fixture,
           FP8D_OP(FP8D_OP_ADAM, .x = p, .grad = grad, .m = m, .v = v, .step = step, .lr = 0.25F,
                   .beta1 = 0.5, .beta2 = 0.75, .adam_epsilon = 2, .weight_decay = 0.5F));
  EXPECT(p, float, 0.75F);
  EXPECT(m, float, 1);
  EXPECT(v, float, 1);
  EXPECT(step, int64_t, 1);
}

static void stochastic_cast(conf_fixture *fixture) {
  const fp8d_list x = FLOATS(1.0625F, 1.0625F, 1.0625F, 1.0625F, 1.0625F, 1.0625F);
  const fp8d_list out = conf_new_like(fixture, x, FP8D_E4M3FN);
  conf_add(fixture, FP8D_OP(FP8D_OP_QUANTIZE, .x = x, .out = out, .scale = FLOATS(1),
                            .seed = conf_new_value(fixture, FP8D_I64, 1)));
  EXPECT(out, uint8_t, 0x38, 0x39, 0x39, 0x38, 0x38, 0x39);
}

static void (*const worked[])(conf_fixture *) = {saturation,      no_saturation,
                                                 one_rounding,    unsigned_zero,
                                                 ranges,          power_of_two,
                                                 capped_scale,    mx_rules,
                                                 norms,           large_norm,
                                                 long_mean,       scale_update,
                                                 adam_step,       infinity_among_numbers,
                                                 stochastic_cast, e2m1_codes,
                                                 fp4_scales};

const int conf_worked_count = CONF_COUNT_OF(worked);

void conf_build_worked(conf_fixture *fixture) { worked[fixture->spec.variant](fixture); }
