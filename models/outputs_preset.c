/* The outputs of a conversion to a preset, and of dequantizing. */
#include "models/outputs.h"

/* vLLM permutes the rows of Mistral's wq and wk, and their scales only under Mistral's own name. */
static const char *scale_name(const model_rewrite *plan, const char *name) {
  model_checkpoint *model = plan->model;
  if (plan->preset->format && model_is_mistral_format(model))
    return model_text(model, "%.*sqscale_weight", (int)(model_last_part(name) - name), name);
  return model_text(model, "%s%s", name, plan->preset->scale_suffix);
}

/* The shapes that the entries of an output point to. */
typedef struct shapes {
  int64_t scale[FILE_MAX_RANK], packed[2];
} shapes;

static void pack(const model_rewrite *plan, model_output *output, int64_t shape[2]) {
  static const int64_t one[] = {1};
  const char *name = output->data.name ?: "";
  shape[0] = output->data.shape[0];
  shape[1] = output->data.shape[1] / 2;
  output->packed = (file_entry){model_text(plan->model, "%s_packed", name),
                                fp8_dtype_info_of(FP8D_U8), .rank = 2, .shape = shape};
  if (!fp8_scheme_is_nv(&output->scheme)) return;
  output->global = (file_entry){model_text(plan->model, "%s_global_scale", name),
                                fp8_dtype_info_of(FP8D_F32), .rank = 1, .shape = one};
  output->global_divides = true;
}

/* Loaders want mx scales as plain bytes, and a single scale to have the shape [1]. */
static void quantize(const model_rewrite *plan, size_t index, model_output *output, shapes *room) {
  int64_t *scale_shape = room->scale;
  output->scheme = model_rewrite_scheme(plan, plan->steps[index].preset);
  const fp8_scheme *scheme = &output->scheme;
  output->data.type = fp8_dtype_info_of(scheme->format);
  output->data.dtype = scheme->format;
  const file_tensor codes = {&output->data, .bands = output->bands};
  int32_t rank = file_tensor_scale_shape(&codes, scheme->tile, scale_shape);
  if (rank == 0) scale_shape[rank++] = 1;
  output->scale =
      (file_entry){output->data.name ? scale_name(plan, output->data.name) : NULL,
                   fp8_dtype_info_of(fp8_scheme_is_mx(scheme) ? FP8D_U8 : scheme->scale_dtype),
                   .rank = rank, .shape = scale_shape};
  if (fp8_is_fp4(scheme->format)) pack(plan, output, room->packed);
}

static fp8d_status add_split(model_rewrite *plan, const model_loader *loader, size_t index,
                             const model_stack *stack, fp8d_error *error) {
  int naming;
  FP8_TRY(model_stack_naming(loader, &plan->model->tensors[index], stack, &naming, error));
  for (int64_t i = 0; i < model_stack_matrices(stack); i++) {
    const int64_t shape[] = {stack->rows, stack->cols};
    shapes room;
    model_output output = model_output_plain(plan, &plan->model->tensors[index]);
    output.data.name = model_stack_matrix_name(plan->model, stack, i, (int)fp8_max(naming, 0));
    output.data.rank = 2;
    output.data.shape = shape;
    if (plan->steps[index].action == MODEL_ACTION_QUANTIZE) quantize(plan, index, &output, &room);
    FP8_TRY(model_outputs_add_matrix(plan, index, model_stack_slice(stack, i), output, error));
  }
  return FP8D_OK;
}

/* Qwen3-VL's stacks are published transposed, and vLLM expects that. transformers takes either
 * form, but can tell them apart only if no matrix of the layer's stacks is square. */
static fp8d_status choose_orientation(const model_loader *loader, const char *name,
                                      model_stack *stack, fp8d_error *error) {
  model_weight weight;
  FP8_TRY(model_loader_describe(loader, name, &weight, error));
  const bool is_down = stack->projection == MODEL_PROJECTION_DOWN;
  const int64_t inner = is_down ? stack->cols : stack->rows,
                hidden = is_down ? stack->rows : stack->cols;
  stack->is_transposed =
      loader->architecture.facts.transposed_experts ||
      (weight.conversion == MODEL_CONVERSION_TRANSPOSE && inner != hidden && 2 * inner != hidden);
  return FP8D_OK;
}

/* `counts` maps the name of each stack to the number of its experts. */
static fp8d_status add_joined(model_rewrite *plan, const model_loader *loader, size_t index,
                              model_expert expert, const json_t *counts, fp8d_error *error) {
  model_stack *stack = &expert.stack;
  FP8_TRY(choose_orientation(loader, expert.stack_name, stack, error));
  stack->experts = json_integer_value(json_object_get(counts, expert.stack_name));
  const int64_t rows = model_stack_matrices(stack) / stack->experts * stack->rows;
  const int64_t shape[] = {stack->experts, stack->is_transposed ? stack->cols : rows,
                           stack->is_transposed ? rows : stack->cols};
  model_output output = model_output_plain(plan, &plan->model->tensors[index]);
  output.data = (file_entry){expert.stack_name, output.data.type, .rank = 3, .shape = shape};
  return model_outputs_add_to_stack(plan, index, (file_slice){0}, output,
                                    model_stack_slice(stack, expert.matrix), error);
}

static bool wants_linear_experts(const model_rewrite *plan, const model_loader *loader) {
  return loader->architecture.facts.linear_experts && plan->preset && plan->preset->format;
}

/* Finds an expert's weight that was split off for its quantization's sake, and that unquantized
 * is read only as a part of its stack. */
static fp8d_status find_expert_to_join(const model_rewrite *plan, const model_loader *loader,
                                       size_t index, model_expert *expert, fp8d_error *error) {
  model_checkpoint *model = plan->model;
  const model_facts *facts = &loader->architecture.facts;
  *expert = (model_expert){0};
  const model_action action = plan->steps[index].action;
  if (action == MODEL_ACTION_QUANTIZE || action == MODEL_ACTION_DROP ||
      model->layout.method == MODEL_METHOD_NONE || !facts->has_stacks ||
      facts->unsplittable_experts || wants_linear_experts(plan, loader) ||
      loader->weights[index].conversion || json_object_get(model->config, "auto_map"))
    return FP8D_OK;
  FP8_TRY(model_expert_find(model, &model->tensors[index], expert, error));
  return expert->stack_name ? model_expert_use_published_stack(loader, expert, error) : FP8D_OK;
}

static fp8d_status count_experts(const model_rewrite *plan, const model_loader *loader,
                                 json_t *counts, fp8d_error *error) {
  for (size_t i = 0; i < plan->model->count; i++) {
    model_expert expert;
    FP8_TRY(find_expert_to_join(plan, loader, i, &expert, error));
    if (!expert.stack_name) continue;
    const int64_t count = fp8_max(model_expert_number(plan->model->tensors[i].name) + 1,
                                  json_integer_value(json_object_get(counts, expert.stack_name)));
    if (json_object_set_new_nocheck(counts, expert.stack_name, json_integer(count)))
      return fp8_fail_memory(error);
  }
  return FP8D_OK;
}

static fp8d_status follow_step(model_rewrite *plan, const model_loader *loader, size_t index,
                               const json_t *counts, fp8d_error *error) {
  const model_member *member = &plan->model->tensors[index];
  const bool quantizes = plan->steps[index].action == MODEL_ACTION_QUANTIZE;
  model_stack stack = {0};
  if (plan->steps[index].splits || wants_linear_experts(plan, loader))
    FP8_TRY(model_stack_find(loader, member, &stack, error));
  if (stack.prefix) return add_split(plan, loader, index, &stack, error);
  model_expert expert;
  FP8_TRY(find_expert_to_join(plan, loader, index, &expert, error));
  if (expert.stack_name) return add_joined(plan, loader, index, expert, counts, error);

  shapes room;
  model_output output = model_output_plain(plan, member);
  if (quantizes) {
    output.bands = plan->preset->scheme.tile.rows > 1 ? model_member_bands(plan->model, member) : 0;
    quantize(plan, index, &output, &room);
  }
  return model_outputs_add_whole(plan, index, output, error);
}

/* A tensor scale of 1 is right also for a loader that ignores it. */
static void drop_tensor_scales(model_rewrite *plan, const model_loader *loader) {
  model_tally dropped = {0};
  for (size_t i = 0; i < plan->model->count; i++) {
    const model_member *member = &plan->model->tensors[i];
    const model_piece *piece = plan->steps[i].pieces;
    if (!piece || !piece->output->global.type || !model_is_merged_expert(loader, member)) continue;
    model_tally_add(&dropped, member->name);
    for (; piece; piece = piece->next) piece->output->has_unit_global = true;
  }
  model_note_tally(&plan->warnings, &dropped,
                   "its tensor scale is 1, since transformers ignores those of experts; --loader "
                   "vllm gives a lower error, for vLLM alone");
}

fp8d_status model_outputs_follow_steps(model_rewrite *plan, const model_loader *loader,
                                       model_audience audience, fp8d_error *error) {
  json_t *counts = json_object();
  fp8d_status status = count_experts(plan, loader, counts, error);
  for (size_t i = 0; status == FP8D_OK && i < plan->model->count; i++)
    if (plan->steps[i].action != MODEL_ACTION_DROP)
      status = follow_step(plan, loader, i, counts, error);
  json_decref(counts);
  if (status == FP8D_OK && audience != MODEL_FOR_VLLM) drop_tensor_scales(plan, loader);
  return status;
}
