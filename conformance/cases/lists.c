/* Builders of sums, scaling and moves. */
#include "conformance/cases/builders.h"

static fp8d_list new_x(conf_fixture *fixture) {
  return conf_new_inputs(fixture, conf_case_shapes(fixture, CONF_ANY_SHARDS), fixture->spec.in);
}

/* Adds the operation with the results that the case names, and with `total` if it names none. */
static void add_with_results(conf_fixture *fixture, fp8d_op op, int64_t count) {
  if (conf_has(fixture, CONF_WITH_EACH)) op.each = conf_new_vector(fixture, FP8D_F32, count);
  if (conf_has(fixture, CONF_WITH_SUM)) op.sum = conf_new_vector(fixture, FP8D_F64, 1);
  if (conf_has(fixture, CONF_WITH_TOTAL) || !conf_has(fixture, CONF_WITH_EACH | CONF_WITH_SUM))
    op.total = conf_new_vector(fixture, FP8D_F32, 1);
  op.flag = conf_new_flag(fixture);
  conf_add(fixture, op);
}

void conf_build_norm(conf_fixture *fixture) {
  fp8d_op op = FP8D_OP(FP8D_OP_L2NORM, .x = new_x(fixture));
  op.unscale = conf_new_unscale(fixture);
  add_with_results(fixture, op, fixture->spec.tensors);
}

void conf_build_mean(conf_fixture *fixture) {
  add_with_results(fixture, FP8D_OP(FP8D_OP_MEAN, .x = new_x(fixture)), fixture->spec.tensors);
}

void conf_build_sum(conf_fixture *fixture) {
  fp8d_op op =
      FP8D_OP(FP8D_OP_SUM, .x = new_x(fixture), .options = fixture->spec.options & FP8D_SQUARES);
  op.unscale = conf_new_unscale(fixture);
  op.each = conf_fill_value(conf_new_vector(fixture, FP8D_F64, fixture->spec.tensors),
                            conf_has(fixture, CONF_WITH_RAISED) ? 2.5 : 0);
  op.flag = conf_new_flag(fixture);
  conf_add(fixture, op);
}

/* The case's `length` sums: of squares with FP8D_SQUARES, else of counted values. */
void conf_build_finish_sums(conf_fixture *fixture) {
  const int64_t count = fixture->elements = fixture->spec.shape[0];
  const bool squares = fixture->spec.options & FP8D_SQUARES;
  const fp8d_list sums = conf_new_vector(fixture, FP8D_F64, count);
  const fp8d_list counts = conf_new_vector(fixture, FP8D_I64, count);
  const fp8d_list values = conf_new_inputs(fixture, sums, FP8D_F32);
  for (int64_t i = 0; i < count; i++) {
    const double value = ref_read(FP8D_F32, conf_element_of(values.tensors, i));
    const double terms = value == 0 ? 0 : (double)(1 + conf_pick(fixture, 1000));
    ref_write(FP8D_F64, conf_element_of(sums.tensors, i), value * (squares ? value : terms));
    ref_write(FP8D_I64, conf_element_of(counts.tensors, i), terms);
  }
  add_with_results(
      fixture, FP8D_OP(FP8D_OP_FINISH_SUMS, .x = sums, .counts = squares ? CONF_NO_LIST : counts),
      count);
}

void conf_build_scale(conf_fixture *fixture) {
  fp8d_op op = FP8D_OP(FP8D_OP_SCALE, .x = new_x(fixture), .factor = -0.7F);
  op.out = conf_has(fixture, CONF_WITH_IN_PLACE)
               ? op.x
               : conf_new_outputs(fixture, op.x, fixture->spec.out);
  if (fixture->spec.scale != CONF_SCALE_DERIVED)
    op.scale =
        conf_fill_scales(fixture, conf_new_scalars(fixture, op.x.count, FP8D_F32, true), false);
  op.flag = conf_new_flag(fixture);
  conf_add(fixture, op);
}

void conf_build_clip(conf_fixture *fixture) {
  static const double norms[] = {7.3, 1.5, 0.4, 0, 3e38, INFINITY, NAN};
  fp8d_op op = FP8D_OP(FP8D_OP_CLIP, .x = new_x(fixture), .max_norm = 1.5F);
  op.total = conf_new_value(fixture, FP8D_F32, norms[fixture->spec.variant % CONF_COUNT_OF(norms)]);
  conf_add(fixture, op);
}

static fp8d_list new_bits(conf_fixture *fixture, fp8d_dtype dtype) {
  fixture->bitwise = true;
  const fp8d_list x = conf_new_like(fixture, conf_case_shapes(fixture, CONF_ANY_SHARDS), dtype);
  return conf_fill_with(fixture, x, CONF_FILL_BITS);
}

void conf_build_transpose(conf_fixture *fixture) {
  const fp8d_list x = new_bits(fixture, fixture->spec.in);
  conf_add(fixture,
           FP8D_OP(FP8D_OP_TRANSPOSE, .x = x, .transposed = conf_new_transposed(fixture, x)));
}

void conf_build_copy(conf_fixture *fixture) {
  const fp8d_list x = new_bits(fixture, fixture->spec.in);
  conf_add(fixture,
           FP8D_OP(FP8D_OP_COPY, .x = x, .out = conf_new_outputs(fixture, x, FP8D_DTYPE_UNSET)));
}

void conf_build_zero(conf_fixture *fixture) {
  conf_add(fixture, FP8D_OP(FP8D_OP_ZERO, .x = new_bits(fixture, fixture->spec.in)));
}

void conf_build_advance(conf_fixture *fixture) {
  const fp8d_list x = new_bits(fixture, FP8D_I64);
  if (fixture->spec.variant) conf_fill_value(x, UINT32_MAX); /* carries into the upper half */
  conf_add(fixture, FP8D_OP(FP8D_OP_ADVANCE, .x = x));
}
