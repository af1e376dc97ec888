#include "models/experts.h"

#include <inttypes.h>

static const char *const namings[MODEL_EXPERT_NAMINGS][3] = {
    {"gate_proj", "up_proj", "down_proj"}, {"w1", "w3", "w2"}, {"fc1", "fc3", "fc2"}};
static const char *const stack_names[] = {"gate_proj", "up_proj", "down_proj", "gate_up_proj"};

bool model_is_stack(const model_loader *loader, const model_member *member) {
  const file_entry *data = member->source.data;
  if (data->rank < 2 || model_member_is_matrix(member) || model_ends_with(member->name, "bias") ||
      model_expert_number(member->name) >= 0)
    return false;
  return model_loader_weight(loader, member)->kind == MODEL_KIND_EXPERTS ||
         model_experts_length(member->name) || (data->rank == 3 && strstr(member->name, "moe"));
}

bool model_is_merged_expert(const model_loader *loader, const model_member *member) {
  const model_facts *facts = &loader->architecture.facts;
  return facts->has_stacks && !facts->linear_experts && model_is_of_experts(loader, member);
}

static int projection_named(const char *module) {
  for (int i = 0; i <= MODEL_PROJECTION_GATE_UP; i++)
    if (strcmp(model_last_part(module), stack_names[i]) == 0) return i;
  return -1;
}

/* gate_up is [2I, H] and down is [H, I], or both are transposed. No shapes fit both readings. */
static bool is_transposed(const model_loader *loader, const char *prefix) {
  const model_member *gate_up = model_find(loader->model, prefix, ".gate_up_proj");
  const model_member *down = model_find(loader->model, prefix, ".down_proj");
  if (!gate_up || !down || gate_up->source.data->rank != 3 || down->source.data->rank != 3)
    return loader->architecture.facts.transposed_experts;
  return gate_up->source.data->shape[2] == 2 * down->source.data->shape[1];
}

fp8d_status model_stack_find(const model_loader *loader, const model_member *member,
                             model_stack *stack, fp8d_error *error) {
  const model_weight *weight = model_loader_weight(loader, member);
  const file_entry *data = member->source.data;
  *stack = (model_stack){0};
  if (data->rank != 3 || data->elements == 0 || !model_is_stack(loader, member) ||
      loader->architecture.facts.unsplittable_experts)
    return FP8D_OK;
  int projection = projection_named(weight->module);
  if (projection < 0 && !weight->conversion) projection = projection_named(weight->modules[0]);
  const char *last = model_last_part(weight->module);
  if (projection < 0 || last == weight->module || strstr(member->name, "shared")) return FP8D_OK;

  const bool is_in_experts = model_experts_length(member->name) != 0;
  const char *prefix = model_text(loader->model, "%.*s%s", (int)(last - 1 - weight->module),
                                  weight->module, is_in_experts ? "" : ".experts");
  if (!prefix) return fp8_fail_memory(error);
  const bool transposed = is_transposed(loader, prefix);
  const int64_t halves = projection == MODEL_PROJECTION_GATE_UP ? 2 : 1;
  const int64_t rows = data->shape[transposed ? 2 : 1], cols = data->shape[transposed ? 1 : 2];
  if (rows % halves == 0)
    *stack = (model_stack){prefix, projection, transposed, data->shape[0], rows / halves, cols};
  return FP8D_OK;
}

static int64_t halves_of(const model_stack *stack) {
  return stack->projection == MODEL_PROJECTION_GATE_UP ? 2 : 1;
}

int64_t model_stack_matrices(const model_stack *stack) { return stack->experts * halves_of(stack); }

file_slice model_stack_slice(const model_stack *stack, int64_t matrix) {
  const int64_t halves = halves_of(stack);
  return (file_slice){
      matrix / halves, stack->is_transposed, {matrix % halves * stack->rows, stack->rows}};
}

const char *model_stack_matrix_name(model_checkpoint *model, const model_stack *stack,
                                    int64_t matrix, int naming) {
  const int64_t halves = halves_of(stack);
  return model_text(model, "%s.%" PRId64 ".%s.weight", stack->prefix, matrix / halves,
                    namings[naming][halves == 2 ? matrix % 2 : stack->projection]);
}

fp8d_status model_stack_naming(const model_loader *loader, const model_member *member,
                               const model_stack *stack, int *naming, fp8d_error *error) {
  for (*naming = 0; *naming < MODEL_EXPERT_NAMINGS; ++*naming) {
    const char *name = model_stack_matrix_name(loader->model, stack, 0, *naming);
    if (!name) return fp8_fail_memory(error);
    model_weight weight;
    FP8_TRY(model_loader_describe(loader, name, &weight, error));
    if (weight.conversion == MODEL_CONVERSION_MERGE &&
        strcmp(weight.target, model_loader_weight(loader, member)->target) == 0)
      return FP8D_OK;
  }
  *naming = -1;
  return FP8D_OK;
}

fp8d_status model_expert_find(model_checkpoint *model, const model_member *member,
                              model_expert *expert, fp8d_error *error) {
  *expert = (model_expert){0};
  const int64_t number = model_expert_number(member->name);
  const file_entry *data = member->source.data;
  if (number < 0 || !model_member_is_matrix(member) || data->elements == 0) return FP8D_OK;
  for (int i = 0; i < MODEL_EXPERT_NAMINGS * 3; i++) {
    if (strcmp(model_last_part(member->module), namings[i / 3][i % 3]) != 0) continue;
    const bool is_down = i % 3 == MODEL_PROJECTION_DOWN;
    const model_projection projection = is_down ? MODEL_PROJECTION_DOWN : MODEL_PROJECTION_GATE_UP;
    const char *prefix =
        model_text(model, "%.*s", (int)model_experts_length(member->name), member->name);
    const char *name = prefix ? model_text(model, "%s.%s", prefix, stack_names[projection]) : NULL;
    if (!name) return fp8_fail_memory(error);
    *expert = (model_expert){name,
                             {prefix, projection, .rows = data->shape[0], .cols = data->shape[1]},
                             is_down ? number : 2 * number + i % 3};
  }
  return FP8D_OK;
}

/* Granite has "….input_linear.weight" for gate and up. Step has a stack for each projection. */
fp8d_status model_expert_use_published_stack(const model_loader *loader, model_expert *expert,
                                             fp8d_error *error) {
  const bool is_down = expert->stack.projection == MODEL_PROJECTION_DOWN;
  const model_projection own = is_down ? MODEL_PROJECTION_DOWN : expert->matrix % 2;
  const char *prefix = expert->stack.prefix;
  const char *const modules[] = {is_down ? "output_linear" : "input_linear", stack_names[own]};
  for (int is_apart = 0; is_apart <= 1; is_apart++) {
    const char *name =
        model_text(loader->model, "%.*s%s.weight", (int)(model_last_part(prefix) - prefix), prefix,
                   modules[is_apart]);
    if (!name) return fp8_fail_memory(error);
    model_weight weight;
    FP8_TRY(model_loader_describe(loader, name, &weight, error));
    if (!model_experts_length(weight.target)) continue;
    expert->stack_name = name;
    if (is_apart && !is_down) {
      expert->stack.projection = own;
      expert->matrix /= 2;
    }
    break;
  }
  return FP8D_OK;
}
