/* Builders of optimizer steps, and of reconciling. */
#include "conformance/cases/builders.h"

/* Sets the float tensor `copy` to x times `factor`, but for some runs of elements that a user has
 * edited: those keep what they hold. */
static void fill_copy(conf_fixture *fixture, const fp8d_tensor *copy, const fp8d_tensor *x,
                      float factor) {
  if (!fp8_is_float(copy->dtype)) return;
  bool edited = false;
  for (int64_t at = 0; at < fp8_tensor_range(x).count; at++) {
    if (conf_pick(fixture, edited ? 4 : 50) == 0) edited = !edited;
    if (!edited)
      ref_write_float(copy->dtype, conf_element_of(copy, at),
                      ref_read_float(x->dtype, conf_element_of(x, at)) * factor);
  }
}

/* x is the master weights themselves with CONF_WITH_IN_PLACE, and else codes. Half of the tiles
 * have the scale that the weights were made with. */
void conf_build_reconcile(conf_fixture *fixture) {
  const bool codes = !conf_has(fixture, CONF_WITH_IN_PLACE);
  const fp8d_list shapes = conf_case_shapes(fixture, CONF_ANY_SHARDS);
  fp8d_op op =
      FP8D_OP(FP8D_OP_RECONCILE,
              .x = conf_new_inputs(fixture, shapes, codes ? fixture->spec.format : FP8D_F32));
  op.out =
      codes ? conf_fill_with(fixture, conf_new_outputs(fixture, op.x, FP8D_F32), CONF_FILL_TYPICAL)
            : op.x;
  op.weight =
      conf_fill_with(fixture, conf_new_like(fixture, op.x, fixture->spec.in), CONF_FILL_SPARSE);
  float factor = 1;
  if (codes) {
    op.tile = conf_scaling_of(fixture)->tile;
    op.scale_inv = conf_new_inverses(fixture, op.x, conf_scaling_of(fixture));
    factor = conf_scaling_of(fixture)->dtype == FP8D_E8M0 ? 0.25F : 0.3F;
  }
  for (const fp8d_tensor *scales = op.scale_inv.tensors;
       codes && scales < op.scale_inv.tensors + op.scale_inv.count; scales++)
    for (int64_t tile = 0; tile < fp8_tensor_range(scales).count; tile += 2) {
      if (scales->dtype == FP8D_E8M0)
        *conf_element_of(scales, tile) = (char)(ref_bits(factor) >> 23);
      else
        ref_write_float(FP8D_F32, conf_element_of(scales, tile), factor);
    }
  for (size_t i = 0; i < op.x.count; i++)
    fill_copy(fixture, &op.weight.tensors[i], &op.x.tensors[i], factor);
  conf_add(fixture, op);
}

/* Gives some weights a 16-bit copy, or none, in place of their FP8 one. */
static void mix_outputs(conf_fixture *fixture, fp8d_op *op) {
  static const fp8d_dtype others[] = {FP8D_BF16, FP8D_DTYPE_UNSET, FP8D_F16};
  fp8d_tensor *out = (fp8d_tensor *)op->out.tensors;
  for (size_t i = 1; i < op->out.count; i += 2) {
    const fp8d_dtype dtype = others[conf_pick(fixture, CONF_COUNT_OF(others))];
    out[i] = dtype ? conf_new_tensor(fixture, out[i], dtype).tensors[0] : (fp8d_tensor){0};
  }
}

static fp8d_list new_steps(conf_fixture *fixture, size_t count, bool may_share) {
  static const double taken[] = {0, 0, 1, 9, 999, 100000, 0x1p33};
  const fp8d_list steps = conf_new_scalars(fixture, count, FP8D_I64, may_share);
  for (size_t i = 0; i < steps.count; i++)
    for (int64_t at = 0; at < fp8_tensor_elements(&steps.tensors[i]); at++)
      ref_write(FP8D_I64, conf_element_of(&steps.tensors[i], at),
                taken[conf_pick(fixture, CONF_COUNT_OF(taken))]);
  return steps;
}

static fp8d_op adam_settings(conf_fixture *fixture, fp8d_list grad) {
  static const fp8d_op settings[] = {
      {.lr = 1e-3F, .beta1 = 0.9, .beta2 = 0.999, .adam_epsilon = 1e-8F, .weight_decay = 0.01F},
      {.lr = 0.3F, .beta1 = 0.8, .beta2 = 0.95, .adam_epsilon = 1e-3F},
      {.lr = 0.05F, .beta1 = 0, .beta2 = 0.9999999, .adam_epsilon = 1e-15F, .weight_decay = 0.3F},
  };
  const conf_case *spec = &fixture->spec;
  fp8d_op op = settings[spec->variant % CONF_COUNT_OF(settings)];
  op.size = sizeof op;
  op.kind = FP8D_OP_ADAM;
  op.options = spec->options & (FP8D_L2_DECAY | FP8D_KEEP_STEP | FP8D_FINITE);
  op.grad = grad;
  op.step = new_steps(fixture, grad.count, op.options & FP8D_KEEP_STEP);
  return op;
}

/* The case's `out` is the weights' copy: F32 for none, an FP8 format, or CONF_MIXED for all. */
fp8d_op conf_adam_of(conf_fixture *fixture, fp8d_list grad) {
  const conf_case *spec = &fixture->spec;
  fp8d_op op = adam_settings(fixture, grad);
  op.x = conf_fill_with(fixture, conf_new_like(fixture, grad, FP8D_F32), spec->fill);
  op.m = conf_fill_with(fixture, conf_new_like(fixture, grad, FP8D_F32), spec->fill);
  op.v = conf_make_positive(
      conf_fill_with(fixture, conf_new_like(fixture, grad, FP8D_F32), spec->fill));
  if (spec->out == CONF_MIXED || ref_is_fp8(spec->out)) {
    conf_complete_cast(fixture, &op);
    if (spec->out == CONF_MIXED) mix_outputs(fixture, &op);
    return op;
  }
  if (spec->out != FP8D_F32) op.out = conf_new_outputs(fixture, op.x, spec->out);
  op.amax = conf_new_amax(fixture, op.x.count);
  return op;
}

void conf_build_adam(conf_fixture *fixture) {
  const fp8d_list shapes = conf_case_shapes(fixture, conf_cast_shard_unit(fixture));
  fp8d_op op = conf_adam_of(fixture, conf_new_inputs(fixture, shapes, fixture->spec.in));
  op.unscale = conf_new_unscale(fixture);
  if (conf_has(fixture, CONF_WITH_TOTAL)) {
    op.total = conf_new_value(fixture, FP8D_F32, conf_pick(fixture, 3) ? 7.3 : 0.4);
    op.max_norm = 1.5F;
  }
  if (conf_has(fixture, CONF_WITH_LR_TENSOR)) {
    op.lr_tensor = conf_new_value(fixture, FP8D_F32, op.lr);
    op.lr = 0;
  }
  op.options |= fixture->spec.options & FP8D_RECONCILE;
  for (size_t i = 0; op.options & FP8D_RECONCILE && i < op.out.count; i++) {
    if (!fp8_is_float(op.out.tensors[i].dtype)) continue;
    conf_fill_with(fixture, (fp8d_list){&op.out.tensors[i], 1}, CONF_FILL_SPARSE);
    fill_copy(fixture, &op.out.tensors[i], &op.x.tensors[i], 1);
  }
  conf_add(fixture, op);
}

/* Runs that cut vectors and that do not, and numbers that pass 2^33 within a tensor. */
static fp8d_list new_numberings(conf_fixture *fixture, size_t count) {
  static const fp8d_numbering choices[] = {{0, 0, 0},      {(1LL << 33) - 37, 0, 0},
                                           {96, 96, 1024}, {5, 3, 1LL << 31},
                                           {-9, -1, 7},    {1, 1, 0}};
  const bool packed = fixture->spec.form != CONF_SEPARATE;
  const int64_t width = sizeof *choices / sizeof(int64_t) * (packed ? count : 1);
  const fp8d_list list = {conf_new_descriptors(fixture, count), packed ? 1 : count};
  for (size_t i = 0; i < list.count; i++)
    ((fp8d_tensor *)list.tensors)[i] = conf_new_vector(fixture, FP8D_I64, width).tensors[0];
  for (size_t i = 0; i < count; i++)
    memcpy(packed ? (char *)list.tensors->data + i * sizeof *choices : list.tensors[i].data,
           &choices[conf_pick(fixture, CONF_COUNT_OF(choices))], sizeof *choices);
  return list;
}

/* The case's shapes, with the last dimension of each rounded up to whole groups. */
static fp8d_list shapes_of_groups(conf_fixture *fixture) {
  const fp8d_list list = conf_case_shapes(fixture, FP8_MOMENT_GROUP);
  for (fp8d_tensor *x = (fp8d_tensor *)list.tensors; x < list.tensors + list.count; x++) {
    if (x->rank == 0) x->shape[x->rank++] = 1;
    x->shape[x->rank - 1] =
        fp8_ceil_div(x->shape[x->rank - 1], FP8_MOMENT_GROUP) * FP8_MOMENT_GROUP;
  }
  return list;
}

static fp8d_list new_group_scales(conf_fixture *fixture, fp8d_list x) {
  const bool any = fixture->spec.fill >= CONF_FILL_TINY;
  fp8d_tensor *scales = conf_new_descriptors(fixture, x.count);
  for (size_t i = 0; i < x.count; i++) {
    const int64_t groups = fp8_tensor_range(&x.tensors[i]).count / FP8_MOMENT_GROUP;
    scales[i] = conf_new_vector(fixture, FP8D_E8M0, groups).tensors[0];
    for (int64_t at = 0; at < groups; at++)
      *conf_element_of(&scales[i], at) =
          (char)(any ? conf_pick(fixture, 256) : 105 + conf_pick(fixture, 30));
  }
  return (fp8d_list){scales, x.count};
}

/* With CONF_FILL_BITS, second moments keep their signs. */
static fp8d_list new_second_moments(conf_fixture *fixture, fp8d_list x, fp8d_dtype dtype) {
  const fp8d_list v = conf_fill_with(fixture, conf_new_like(fixture, x, dtype), fixture->spec.fill);
  for (size_t i = 0; i < v.count && fixture->spec.fill != CONF_FILL_BITS; i++)
    for (int64_t at = 0; at < fp8_tensor_range(&v.tensors[i]).count; at++)
      conf_element_of(&v.tensors[i], at + 1)[-1] &= 0x7F;
  return v;
}

/* `out` is the dtype of the weights. F32 ones have a bf16 copy. */
void conf_build_compact_adam(conf_fixture *fixture) {
  conf_case *spec = &fixture->spec;
  const fp8d_dtype moments = spec->moments ? spec->moments : FP8D_F32;
  const fp8d_dtype weights = conf_has(fixture, CONF_WITH_REMAINDER) ? FP8D_BF16 : spec->out;
  const bool is_fp8 = ref_is_fp8(moments);
  if (is_fp8) spec->with |= CONF_WITH_SEED;
  const fp8d_list shapes =
      is_fp8 ? shapes_of_groups(fixture) : conf_case_shapes(fixture, CONF_ANY_SHARDS);
  fp8d_op op = adam_settings(fixture, conf_new_inputs(fixture, shapes, spec->in));
  op.x = conf_fill_with(fixture, conf_new_like(fixture, shapes, weights), spec->fill);
  op.m = conf_fill_with(fixture, conf_new_like(fixture, shapes, moments), spec->fill);
  op.v = new_second_moments(fixture, shapes, is_fp8 ? FP8D_E5M2 : moments);
  op.unscale = conf_new_unscale(fixture);
  if (weights == FP8D_F32) op.out = conf_new_outputs(fixture, shapes, FP8D_BF16);
  if (conf_has(fixture, CONF_WITH_REMAINDER))
    op.remainder =
        conf_fill_with(fixture, conf_new_outputs(fixture, shapes, FP8D_I16), CONF_FILL_BITS);
  if (is_fp8) {
    op.m_scale_inv = new_group_scales(fixture, shapes);
    op.v_scale_inv = new_group_scales(fixture, shapes);
  }
  if (moments != FP8D_F32) op.seed = conf_new_seeds(fixture, shapes.count);
  if (op.seed.count && conf_has(fixture, CONF_WITH_NUMBERING))
    op.numbering = new_numberings(fixture, shapes.count);
  for (int step = 0; step < spec->steps; step++) conf_add(fixture, op);
}

void conf_build_sgd(conf_fixture *fixture) {
  const conf_case *spec = &fixture->spec;
  const fp8d_list shapes = conf_case_shapes(fixture, CONF_ANY_SHARDS);
  fp8d_op op = FP8D_OP(FP8D_OP_SGD, .lr = 0.1F, .momentum = 0.9F,
                       .weight_decay = spec->variant % 2 ? 0.01F : 0,
                       .dampening = spec->variant / 2 % 2 ? 0.3F : 0,
                       .options = spec->options & (FP8D_L2_DECAY | FP8D_NESTEROV));
  op.grad = conf_new_inputs(fixture, shapes, spec->in);
  op.x = conf_fill_with(fixture, conf_new_like(fixture, shapes, spec->out), spec->fill);
  if (spec->moments)
    op.m = conf_fill_with(fixture, conf_new_outputs(fixture, shapes, spec->moments), spec->fill);
  op.unscale = conf_new_unscale(fixture);
  conf_add(fixture, op);
}
