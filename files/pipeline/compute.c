/* The engine's side of a batch: a few operations, each over a list with all of its windows. */
#include <math.h>

#include "core/two_pass.h"
#include "files/floats.h"
#include "files/pipeline/batch.h"

enum { MAX_OPS = 4 };

typedef struct call {
  pipeline_window_step step;
  const pipeline_job *job; /* stands for all of them */
  pipeline_window **windows;
  size_t count;
  fp8d_list lists[PIPELINE_WINDOW_PARTS];
  fp8d_list values; /* x as floats */
  fp8d_tensor stats, sums, flag, factor;
  fp8d_op ops[MAX_OPS];
  size_t op_count;
  size_t amax_ops; /* of scales that are narrowed: how many operations find the amaxes */
} call;

static bool gather(pipeline_batch *batch, call *c) {
  fp8_arena_reset(&batch->arena);
  c->windows = fp8_arena_alloc(&batch->arena, batch->count, sizeof(pipeline_window *));
  if (!c->windows) return false;
  for (size_t i = 0; i < batch->count; i++)
    if (pipeline_step_needs_engine(batch->windows[i].step))
      c->windows[c->count++] = &batch->windows[i];
  for (int part = 0; part < PIPELINE_WINDOW_PARTS; part++) {
    if (!batch->lead->parts[part].dtype) continue;
    fp8d_tensor *tensors = fp8_arena_alloc(&batch->arena, c->count, sizeof *tensors);
    if (!tensors) return false;
    for (size_t i = 0; i < c->count; i++) tensors[i] = c->windows[i]->parts[part];
    c->lists[part] = (fp8d_list){tensors, c->count};
  }
  c->values = c->lists[c->job->x.scale ? PIPELINE_WINDOW_X_WIDE : PIPELINE_WINDOW_X];

  pipeline_batch_head *head = batch->head;
  const int64_t count = (int64_t)c->count;
  c->stats = fp8_vector(FP8D_F64, count * (int64_t)(sizeof(fp8d_stats) / 8), head->stats);
  c->sums = fp8_vector(FP8D_F64, count, memset(head->sums, 0, c->count * sizeof(double)));
  c->flag = fp8_vector(FP8D_I32, 1, &head->flag);
  c->factor = fp8_vector(FP8D_F32, 1, &head->factor);
  head->flag = 0;
  head->factor = c->job->factor;
  return true;
}

static fp8d_op *add(call *c, fp8d_op op) {
  c->ops[c->op_count] = op;
  return &c->ops[c->op_count++];
}

static void add_dequantize(call *c, pipeline_window_part source, fp8d_tile tile,
                           pipeline_window_part out) {
  if (!c->lists[out].count) return;
  add(c, FP8D_OP(FP8D_OP_DEQUANTIZE, .x = c->lists[source], .scale_inv = c->lists[source + 1],
                 .global_scale_inv = c->lists[source + 3], .out = c->lists[out], .tile = tile));
}

static fp8d_op *add_sum(call *c, bool squares) {
  return add(c, FP8D_OP(FP8D_OP_SUM, .x = c->values, .each = {&c->sums, 1},
                        .options = squares ? FP8D_SQUARES : 0));
}

static void add_quantize(call *c) {
  const fp8_scheme *scheme = &c->job->out.scheme;
  const fp8d_list multiplier = c->lists[PIPELINE_WINDOW_MULTIPLIER];
  fp8d_op quantize =
      FP8D_OP(FP8D_OP_QUANTIZE, .x = c->values, .out = c->lists[PIPELINE_WINDOW_OUT],
              .scale_inv = c->lists[PIPELINE_WINDOW_OUT_SCALE], .stats = {&c->stats, 1});
  /* Windows of the first pass have no outputs, but their dtypes decide what it looks for. */
  const fp8d_tensor codes = {.dtype = scheme->format};
  const fp8d_tensor scale_inv = {.dtype = scheme->scale_dtype};
  if (c->step == PIPELINE_STEP_FIND_AMAX) {
    quantize.out = (fp8d_list){&codes, 1};
    quantize.scale_inv = (fp8d_list){&scale_inv, 1};
  }
  if (c->step == PIPELINE_STEP_FROM_SCALE) quantize.scale = multiplier;
  fp8_scheme_to_op(scheme, &quantize);
  fp8_op_drop_ignored(&quantize);
  const fp8d_list amax = c->lists[PIPELINE_WINDOW_AMAX];
  if (fp8_scheme_is_nv(scheme)) {
    quantize.global_amax = amax;
    if (c->step != PIPELINE_STEP_FROM_AMAX)
      add(c, FP8D_OP(FP8D_OP_AMAX, .x = c->values, .amax = amax, .options = FP8D_FINITE));
  }
  if (fp8_scheme_is_nv(scheme) || !amax.count) {
    if (c->step != PIPELINE_STEP_FIND_AMAX) add(c, quantize);
    return;
  }
  fp8_two_pass passes = fp8_two_pass_of(&quantize, amax, multiplier, quantize.scale_inv);
  if (c->step != PIPELINE_STEP_FROM_AMAX) add(c, passes.find_amax);
  if (c->step == PIPELINE_STEP_FIND_AMAX) return;
  if (c->step == PIPELINE_STEP_QUANTIZE) c->amax_ops = c->op_count;
  /* Under a given amax, as under a given scale, Inf saturates. */
  if (c->job->given_amax != 0) passes.cast.options &= ~(uint32_t)FP8D_KEEP_INF;
  add(c, passes.compute_scale);
  add(c, passes.cast);
}

static void add_operations(call *c) {
  const pipeline_job *job = c->job;
  add_dequantize(c, PIPELINE_WINDOW_X, job->x.scheme.tile, PIPELINE_WINDOW_X_WIDE);
  switch (job->kind) {
  case PIPELINE_JOB_QUANTIZE: add_quantize(c); break;
  case PIPELINE_JOB_DEQUANTIZE:
    add_dequantize(c, PIPELINE_WINDOW_X, job->x.scheme.tile, PIPELINE_WINDOW_OUT);
    break;
  case PIPELINE_JOB_COMPARE:
    add_dequantize(c, PIPELINE_WINDOW_Y, job->y.scheme.tile, PIPELINE_WINDOW_Y_WIDE);
    break;
  case PIPELINE_JOB_SCALE:
    add(c, FP8D_OP(FP8D_OP_SCALE, .x = c->values, .out = c->lists[PIPELINE_WINDOW_OUT],
                   .factor = job->factor, .flag = {&c->flag, 1}, .options = FP8D_ALLOW_ZERO));
    break;
  case PIPELINE_JOB_AMAX:
    add(c, FP8D_OP(FP8D_OP_AMAX, .x = c->values, .amax = c->lists[PIPELINE_WINDOW_AMAX],
                   .flag = {&c->flag, 1}));
    break;
  default:
    add_sum(c, job->kind == PIPELINE_JOB_SUM_SQUARES)->unscale =
        (fp8d_list){job->factor != 1 ? &c->factor : NULL, job->factor != 1};
  }
}

/* Where the window's amaxes are among those of its section. */
static float *in_section(const pipeline_window *window, float *section) {
  return section +
         (fp8_tensor_range(&window->parts[PIPELINE_WINDOW_AMAX]).first - window->section_tile);
}

static void set_inputs(const pipeline_window *window, float *section) {
  const fp8d_tensor *amax = &window->parts[PIPELINE_WINDOW_AMAX];
  const size_t bytes = (size_t)fp8_tensor_bytes(amax);
  if (window->step == PIPELINE_STEP_FROM_SCALE)
    *(float *)window->parts[PIPELINE_WINDOW_MULTIPLIER].data = window->job->given_scale;
  else if (window->step == PIPELINE_STEP_FROM_AMAX)
    memcpy(amax->data,
           window->job->given_amax != 0 ? &window->job->given_amax : in_section(window, section),
           bytes);
  else
    memset(amax->data, 0, bytes);
}

/* Raises each amax until its scale_inv is a number of the dtype in which that is stored. */
static void round_amaxes(const pipeline_window *window) {
  const pipeline_job *job = window->job;
  if (window->step == PIPELINE_STEP_FIND_AMAX || !pipeline_job_narrows_scales(job)) return;
  const float largest = fp8_format_of(job->out.scheme.format).max;
  const fp8d_tensor *part = &window->parts[PIPELINE_WINDOW_AMAX];
  float *amax = part->data;
  for (int64_t i = 0, count = fp8_tensor_range(part).count; i < count; i++)
    amax[i] = file_round_up(job->out.scale->dtype, amax[i] / largest) * largest;
}

static void raise_section(const pipeline_window *window, float *section) {
  if (window->opens_section) memset(section, 0, PIPELINE_SECTION_TILES * sizeof *section);
  const fp8d_tensor *found = &window->parts[PIPELINE_WINDOW_AMAX];
  const float *amax = found->data;
  float *kept = in_section(window, section);
  for (int64_t i = 0, count = fp8_tensor_range(found).count; i < count; i++)
    kept[i] = amax[i] > kept[i] ? amax[i] : kept[i];
}

static void take_results(pipeline_window *window, const pipeline_batch_head *head, size_t index,
                         float *section) {
  if (window->step == PIPELINE_STEP_FIND_AMAX) {
    raise_section(window, section);
  } else if (window->job->kind == PIPELINE_JOB_QUANTIZE) {
    window->stats = head->stats[index];
    window->nonfinite = window->stats.nonfinite > 0;
  } else {
    if (window->step == PIPELINE_STEP_AMAX)
      window->amax = *(float *)window->parts[PIPELINE_WINDOW_AMAX].data;
    if (window->step == PIPELINE_STEP_SUM) window->sum = head->sums[index];
    window->nonfinite = !isfinite(head->sums[index]);
  }
}

fp8d_status pipeline_batch_compute(pipeline_batch *batch, fp8d_client *client, int64_t timeout_ms,
                                   float *section, fp8d_error *error) {
  if (!batch->lead) return FP8D_OK;
  call c = {.step = batch->lead->step, .job = batch->lead->job};
  if (!gather(batch, &c)) return fp8_fail_memory(error);
  for (size_t i = 0; i < c.count; i++) set_inputs(c.windows[i], section);
  add_operations(&c);
  batch->ran_on = FP8D_HOST; /* also with no operations: the host compares floats itself */
  fp8d_call_options options = {
      .size = sizeof options, .timeout_ms = timeout_ms, .ran_on = &batch->ran_on};
  if (c.amax_ops) FP8_TRY(fp8d_run(client, c.ops, c.amax_ops, &options, error));
  for (size_t i = 0; i < c.count; i++) round_amaxes(c.windows[i]);
  if (c.op_count)
    FP8_TRY(fp8d_run(client, c.ops + c.amax_ops, c.op_count - c.amax_ops, &options, error));
  /* The flag does not say which tensor raised it, but their sums do. */
  options.ran_on = NULL;
  if (batch->head->flag) FP8_TRY(fp8d_run(client, add_sum(&c, false), 1, &options, error));
  for (size_t i = 0; i < c.count; i++) take_results(c.windows[i], batch->head, i, section);
  return FP8D_OK;
}
