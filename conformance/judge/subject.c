#include "conformance/judge/subject.h"

#include <stdio.h>

fp8d_status judge_ask(const judge_subject *subject, judge_case *c, const judge_question *question,
                      fp8_arena *arena, fp8d_error *error) {
  FP8_TRY(subject->answer(subject->context, c, error));
  return c->outcome == JUDGE_ANSWERED ? judge_case_index(c, question, false, arena, error)
                                      : FP8D_OK;
}

/* The list of tensor number `index`, which is empty past `count`. */
static fp8d_list list_at(const judge_tensor *tensors, int count, int index) {
  return index < count ? (fp8d_list){&tensors[index].tensor, 1} : (fp8d_list){0};
}

#define IN(index) list_at(c->inputs, c->input_count, index)
#define OUT(index) list_at(c->outputs, c->output_count, index)

/* For an operation that works in place. */
static fp8d_list updated(const judge_case *c, int input, int output) {
  const fp8d_tensor *from = &c->inputs[input].tensor;
  memcpy(c->outputs[output].tensor.data, from->data, (size_t)fp8_tensor_bytes(from));
  return OUT(output);
}

/* What an operation points at, beside the case. */
typedef struct extras {
  fp8d_tensor tensors[JUDGE_LONGEST_LIST];
  float one;
  int64_t steps_so_far;
} extras;

static fp8d_op op_of_norm(const judge_case *c, extras *more) {
  const int64_t count = fp8_min(c->rows, JUDGE_LONGEST_LIST);
  for (int64_t i = 0; i < count; i++)
    more->tensors[i] =
        fp8_vector(c->dtype, judge_case_length(c, i),
                   (char *)c->inputs[0].tensor.data + fp8_bytes_of(c->dtype, i * c->cols));
  return FP8D_OP(FP8D_OP_L2NORM, .x = {more->tensors, (size_t)count}, .total = OUT(0));
}

static fp8d_op op_of_adam(const judge_case *c, extras *more) {
  const ref_adam_step step = judge_adam_step(c);
  more->steps_so_far = c->step - 1;
  more->tensors[0] = fp8_vector(FP8D_I64, 1, &more->steps_so_far);
  return FP8D_OP(FP8D_OP_ADAM, .x = updated(c, 0, 0), .grad = IN(1), .m = updated(c, 2, 1),
                 .v = updated(c, 3, 2), .step = {more->tensors, 1}, .lr = (float)step.lr,
                 .beta1 = step.beta1, .beta2 = step.beta2, .adam_epsilon = (float)step.epsilon,
                 .weight_decay = (float)step.weight_decay);
}

static fp8d_op op_of(const judge_case *c, const judge_question *q, extras *more) {
  more->one = 1;
  more->tensors[0] = (fp8d_tensor){FP8D_F32, .data = &more->one};
  const fp8d_list given = q->has_scales ? IN(1) : (fp8d_list){more->tensors, 1};
  const fp8d_tile tile = q->scheme.tile;
  switch (q->operation) {
  case JUDGE_QUANTIZE:
    return FP8D_OP(FP8D_OP_QUANTIZE, .x = IN(0), .out = OUT(0), .scale_inv = OUT(1),
                   .global_scale_inv = OUT(2), .tile = tile);
  case JUDGE_CAST:
    return FP8D_OP(FP8D_OP_QUANTIZE, .x = IN(0), .scale = given, .out = OUT(0), .tile = tile);
  case JUDGE_DEQUANTIZE:
    return FP8D_OP(FP8D_OP_DEQUANTIZE, .x = IN(0), .scale_inv = given, .global_scale_inv = IN(2),
                   .out = OUT(0), .tile = tile);
  case JUDGE_UPDATE:
    return FP8D_OP(FP8D_OP_UPDATE_SCALES, .x = updated(c, 0, 0), .scale = updated(c, 1, 1),
                   .format = q->scheme.format);
  case JUDGE_NORM: return op_of_norm(c, more);
  default: return op_of_adam(c, more);
  }
}

fp8d_status judge_answer_by_op(judge_case *c, const judge_question *question, judge_op_runner *run,
                               void *context, fp8d_error *error) {
  extras more;
  const fp8d_op op = op_of(c, question, &more);
  fp8d_error refusal;
  const fp8d_status status = run(context, &op, &refusal);
  if (status == FP8D_UNAVAILABLE || status == FP8D_DENIED || status == FP8D_CANCELLED ||
      status == FP8D_DEADLINE)
    return fp8_fail(error, status, "%s: %s", c->name, refusal.message);
  c->outcome = !status ? JUDGE_ANSWERED : status == FP8D_UNSUPPORTED ? JUDGE_SKIPPED : JUDGE_FAILED;
  if (status) snprintf(c->reason, sizeof c->reason, "%.250s", refusal.message);
  return FP8D_OK;
}
