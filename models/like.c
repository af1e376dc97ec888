#include "models/like.h"

#include <stdlib.h>

#include "models/objections.h"
#include "models/open.h"
#include "models/outputs.h"
#include "models/roles.h"

static const char not_in_reference[] = "not in the reference";

typedef struct matching {
  model_rewrite *plan;
  const model_loader *loader;
  const model_reference *reference;
  bool *taken; /* for each of the reference's tensors */
  model_audience audience;
  json_t *layers; /* from the name of a layer of the reference to a tensor of ours in it */
  fp8d_error *error;
} matching;

static bool has_values(const model_member *member) {
  return member->role == MODEL_ROLE_PLAIN || member->role == MODEL_ROLE_CODES;
}

fp8d_status model_reference_open(model_reference *reference, const char *path, fp8d_error *error) {
  *reference = (model_reference){.by_identity = json_object()};
  model_checkpoint *model = &reference->model;
  FP8_TRY(model_open_reference(model, path, error));
  FP8_TRY(model_roles_require_readable(model, error));
  if (model->layout.method == MODEL_METHOD_NONE)
    return fp8_fail(error, FP8D_INVALID, "the reference %s has no quantization_config", path);
  bool has_codes = false;
  for (size_t i = 0; i < model->count; i++) has_codes |= model->tensors[i].role == MODEL_ROLE_CODES;
  if (!has_codes)
    return fp8_fail(error, FP8D_INVALID, "the reference %s has no FP8 or FP4 weight", path);
  FP8_TRY(model_loader_open(&reference->loader, model, error));
  for (size_t i = 0; i < model->count; i++) {
    if (!has_values(&model->tensors[i])) continue;
    const char *identity = model_loader_identity(&reference->loader, model->tensors[i].name);
    if (!identity ||
        json_object_set_new_nocheck(reference->by_identity, identity, json_integer((json_int_t)i)))
      return fp8_fail_memory(error);
  }
  return FP8D_OK;
}

void model_reference_close(model_reference *reference) {
  model_loader_close(&reference->loader);
  model_close(&reference->model);
  json_decref(reference->by_identity);
}

/* Finds the reference's tensor of that name, or of another spelling of it; else NULL. */
static fp8d_status find(const matching *m, const char *name, const model_member **found) {
  const model_checkpoint *theirs = &m->reference->model;
  if (!name) return fp8_fail_memory(m->error);
  const json_t *place = json_object_get(theirs->places, name);
  if (!place) {
    const char *identity = model_loader_identity(m->loader, name);
    if (!identity) return fp8_fail_memory(m->error);
    place = json_object_get(m->reference->by_identity, identity);
  }
  *found = place ? &theirs->tensors[json_integer_value(place)] : NULL;
  if (*found && !has_values(*found)) *found = NULL;
  return FP8D_OK;
}

/* Zeroed for NULL. */
/* Experts of the reference that load in transformers have a tensor scale of 1, and so must ours. */
static bool needs_unit_global(const matching *m, const model_member *ours,
                              const file_tensor *like) {
  float global;
  return like->global && m->audience != MODEL_FOR_VLLM && model_is_merged_expert(m->loader, ours) &&
         file_tensor_read_global(like, &global, NULL) == FP8D_OK && global == 1;
}

/* Makes `theirs` the counterpart of our tensor, and describes the output that is like it. */
static fp8d_status take(const matching *m, size_t index, const model_member *theirs,
                        model_output *output) {
  const model_checkpoint *reference = &m->reference->model;
  const model_member *ours = &m->plan->model->tensors[index];
  const file_tensor *like = &theirs->source;
  m->taken[theirs - reference->tensors] = true;
  if (json_object_setn_new_nocheck(m->layers, theirs->name, model_layer_length(theirs->name),
                                   json_integer((json_int_t)index)))
    return fp8_fail_memory(m->error);
  *output = model_output_plain(m->plan, ours);
  output->data = (file_entry){theirs->name, output->data.type, .rank = like->data->rank,
                              .shape = like->data->shape};
  model_step *step = &m->plan->steps[index];
  step->reason = "as in the reference";
  if (!like->scale) return FP8D_OK;
  if (model_loader_is_tied(m->loader, model_loader_weight(m->loader, ours)) &&
      !model_loader_is_tied(&m->reference->loader,
                            model_loader_weight(&m->reference->loader, theirs))) {
    step->reason = "it is tied to another weight";
    step->in_skip_list = true;
    model_note(&m->plan->warnings, "%s: left unquantized: %s", ours->name, step->reason);
    return FP8D_OK;
  }
  if (!fp8_is_float(ours->source.data->dtype) && !ours->source.scale)
    return fp8_fail(m->error, FP8D_INVALID,
                    "%s is quantized in the reference, but is not f32, f16 or bf16 here",
                    ours->name);
  step->action = MODEL_ACTION_QUANTIZE;
  output->data.type = like->data->type;
  output->scale = model_entry_like(like->scale);
  output->packed = model_entry_like(theirs->packed);
  output->global = model_entry_like(like->global);
  output->global_divides = like->global_divides;
  output->has_unit_global = needs_unit_global(m, ours, like);
  output->is_transposed = theirs->is_transposed;
  output->scheme = like->scheme;
  output->scheme.pow2 = reference->layout.pow2;
  output->scheme.search =
      m->plan->search && fp8_is_fp4(like->scheme.format) && like->scheme.tile.rows == 1;
  output->bands = like->bands;
  output->shares_scale = strncmp(like->scale->name, theirs->module, strlen(theirs->module)) != 0;
  return FP8D_OK;
}

static fp8d_status fail_shape(const matching *m, size_t index, const model_member *theirs) {
  const file_entry *data = m->plan->model->tensors[index].source.data;
  return fp8_fail(m->error, FP8D_INVALID, "%s has shape %s, but the reference's %s has %s",
                  data->name, file_entry_shape(data).text, theirs->name,
                  file_entry_shape(theirs->source.data).text);
}

/* Our matrices, of a stack or just one, go into the reference's stack. */
static fp8d_status follow_stack(const matching *m, size_t index, const model_stack *ours,
                                int64_t matrix, const model_member *theirs) {
  model_stack stack;
  FP8_TRY(model_stack_find(&m->reference->loader, theirs, &stack, m->error));
  if (!stack.prefix || stack.rows != ours->rows || stack.cols != ours->cols)
    return fail_shape(m, index, theirs);
  model_output output;
  FP8_TRY(take(m, index, theirs, &output));
  if (matrix >= 0)
    return model_outputs_add_to_stack(m->plan, index, (file_slice){0}, output,
                                      model_stack_slice(&stack, matrix), m->error);
  for (int64_t i = 0; i < model_stack_matrices(ours); i++)
    FP8_TRY(model_outputs_add_to_stack(m->plan, index, model_stack_slice(ours, i), output,
                                       model_stack_slice(&stack, i), m->error));
  return FP8D_OK;
}

static bool has_like_shape(const model_member *ours, const model_member *theirs) {
  const file_entry *a = ours->source.data, *b = theirs->source.data;
  if (ours->is_transposed == theirs->is_transposed) return file_entry_same_shape(a, b);
  return a->rank == 3 && b->rank == 3 && a->shape[0] == b->shape[0] && a->shape[1] == b->shape[2] &&
         a->shape[2] == b->shape[1];
}

/* An unquantized tensor may have another shape, as after the vocabulary has grown. */
static fp8d_status follow_same(const matching *m, size_t index, const model_stack *ours,
                               const model_member *theirs) {
  const file_entry *data = m->plan->model->tensors[index].source.data;
  model_stack stack = {0};
  if (ours->prefix) FP8_TRY(model_stack_find(&m->reference->loader, theirs, &stack, m->error));
  if (stack.prefix && stack.is_transposed != ours->is_transposed)
    return follow_stack(m, index, ours, -1, theirs);
  if (theirs->source.scale && !has_like_shape(&m->plan->model->tensors[index], theirs))
    return fail_shape(m, index, theirs);
  model_output output;
  FP8_TRY(take(m, index, theirs, &output));
  output.data.rank = data->rank;
  output.data.shape = data->shape;
  return model_outputs_add_whole(m->plan, index, output, m->error);
}

static fp8d_status follow_matrices(const matching *m, size_t index, const model_stack *ours,
                                   int naming) {
  model_checkpoint *model = m->plan->model;
  for (int64_t i = 0; i < model_stack_matrices(ours); i++) {
    const char *name = model_stack_matrix_name(model, ours, i, naming);
    const model_member *theirs;
    FP8_TRY(find(m, name, &theirs));
    if (!theirs) return fp8_fail(m->error, FP8D_INVALID, "the reference has no %s", name);
    const file_entry *data = theirs->source.data;
    if (data->rank != 2 || data->shape[0] != ours->rows || data->shape[1] != ours->cols)
      return fail_shape(m, index, theirs);
    model_output output;
    FP8_TRY(take(m, index, theirs, &output));
    FP8_TRY(model_outputs_add_matrix(m->plan, index, model_stack_slice(ours, i), output, m->error));
  }
  return FP8D_OK;
}

static fp8d_status follow(const matching *m, size_t index) {
  model_checkpoint *model = m->plan->model;
  const model_member *ours = &model->tensors[index], *theirs;
  model_stack stack;
  FP8_TRY(model_stack_find(m->loader, ours, &stack, m->error));
  FP8_TRY(find(m, ours->name, &theirs));
  if (theirs) return follow_same(m, index, &stack, theirs);
  for (int naming = 0; stack.prefix && naming < MODEL_EXPERT_NAMINGS; naming++) {
    FP8_TRY(find(m, model_stack_matrix_name(model, &stack, 0, naming), &theirs));
    if (theirs) return follow_matrices(m, index, &stack, naming);
  }
  model_expert expert;
  FP8_TRY(model_expert_find(model, ours, &expert, m->error));
  if (expert.stack_name) FP8_TRY(find(m, expert.stack_name, &theirs));
  if (theirs) return follow_stack(m, index, &expert.stack, expert.matrix, theirs);
  m->plan->steps[index].reason = not_in_reference;
  m->plan->steps[index].in_skip_list =
      model_member_is_matrix(ours) || model_is_stack(m->loader, ours);
  return model_outputs_add_whole(m->plan, index, model_output_plain(m->plan, ours), m->error);
}

/* The scales of activations and of the KV cache go with their layer. */
static fp8d_status carry_scales(const matching *m) {
  const model_checkpoint *reference = &m->reference->model;
  for (const model_member *t = reference->tensors; t < reference->tensors + reference->count; t++) {
    const json_t *place = json_object_getn(m->layers, t->name, model_layer_length(t->name));
    if (t->role != MODEL_ROLE_AUXILIARY || !place) continue;
    const file_entry *entry = t->source.data;
    if (entry->offset + entry->bytes > entry->file->identity.st_size)
      return fp8_fail(m->error, FP8D_BAD_FILE, "%s ends before %s, which must be carried over",
                      entry->file->path, t->name);
    FP8_TRY(model_outputs_add_foreign(m->plan, (size_t)json_integer_value(place), entry, m->error));
  }
  return FP8D_OK;
}

/* A layer that only the reference has may be one that transformers does not save, as that of
 * multi-token prediction. A quantized weight that is missing from one of our layers is a fault. */
static fp8d_status check_unmatched(const matching *m) {
  const model_checkpoint *reference = &m->reference->model, *model = m->plan->model;
  model_tally theirs = {0}, ours = {0};
  for (size_t i = 0; !m->plan->has_some_layers && i < reference->count; i++) {
    const model_member *t = &reference->tensors[i];
    if (m->taken[i] || !has_values(t)) continue;
    const size_t layer = model_layer_length(t->name);
    if (t->source.scale && layer && json_object_getn(m->layers, t->name, layer))
      return fp8_fail(m->error, FP8D_INVALID, "the reference has %s, but %s has no such tensor",
                      t->name, model->path);
    model_tally_add(&theirs, t->name);
  }
  for (size_t i = 0; i < model->count; i++) {
    const char *name = model->tensors[i].name;
    if (m->plan->steps[i].reason != not_in_reference) continue;
    model_tally_add(&ours, name);
    const bool is_layer_weight = m->plan->steps[i].in_skip_list && model_layer_length(name);
    if (is_layer_weight && m->plan->has_some_layers)
      return fp8_fail(m->error, FP8D_INVALID, "the reference has no %s", name);
    if (reference->layout.has_kv_scales && model_ends_with(name, "k_proj.weight"))
      return fp8_fail(m->error, FP8D_INVALID,
                      "the reference has no %s, and so no scales for that layer's KV cache", name);
  }
  model_note_tally(&m->plan->warnings, &theirs, "only in the reference, and so not written");
  model_note_tally(&m->plan->warnings, &ours, "not in the reference, and so left unquantized");
  return FP8D_OK;
}

/* Tensors in memory go to vLLM, so only a whole model must suit transformers. */
static fp8d_status check_tensor_scales(const matching *m) {
  if (m->plan->has_some_layers || m->audience == MODEL_FOR_VLLM) return FP8D_OK;
  for (size_t i = 0; i < m->plan->model->count; i++) {
    const model_member *member = &m->plan->model->tensors[i];
    const model_piece *piece = m->plan->steps[i].pieces;
    if (piece && piece->output->global.type && piece->output->global_divides &&
        !piece->output->has_unit_global && model_is_merged_expert(m->loader, member))
      return fp8_fail(m->error, FP8D_UNSUPPORTED,
                      "%s has a tensor scale in the reference, which transformers ignores in "
                      "experts; pass --loader vllm for a model that is for vLLM alone",
                      member->name);
  }
  return FP8D_OK;
}

/* Under such a config, the reference loads only because it is bf16. */
static fp8d_status check_dtype(const matching *m) {
  const model_rewrite *plan = m->plan;
  const model_layout *layout = &m->reference->model.layout;
  if (layout->method != MODEL_METHOD_COMPRESSED_TENSORS || layout->widens_on_load ||
      plan->wide_dtype == FP8D_BF16 || plan->has_some_layers || m->audience == MODEL_FOR_VLLM)
    return FP8D_OK;
  for (size_t i = 0; i < plan->model->count; i++)
    if (plan->steps[i].pieces && model_widens_to_bf16(&plan->steps[i].pieces->output->scheme) &&
        !model_is_merged_expert(m->loader, &plan->model->tensors[i]))
      return fp8_fail(m->error, FP8D_UNSUPPORTED,
                      "%s is %s, but transformers widens the reference's layout to bf16; save the "
                      "model in bf16, or pass --loader vllm",
                      plan->model->path, fp8d_dtype_name(plan->wide_dtype));
  return FP8D_OK;
}

static fp8d_status follow_all(const matching *m) {
  const model_checkpoint *model = m->plan->model, *reference = &m->reference->model;
  if (strcmp(model->model_type, reference->model_type) != 0 ||
      strcmp(model->config_name, reference->config_name) != 0)
    return fp8_fail(
        m->error, FP8D_INVALID,
        "the model_type of the %s of %s is \"%s\", but that of the reference's %s is \"%s\"",
        model->config_name, model->path, model->model_type, reference->config_name,
        reference->model_type);
  for (size_t i = 0; i < model->count; i++)
    if (m->plan->steps[i].action != MODEL_ACTION_DROP) FP8_TRY(follow(m, i));
  FP8_TRY(check_unmatched(m));
  FP8_TRY(check_dtype(m));
  FP8_TRY(check_tensor_scales(m));
  return carry_scales(m);
}

fp8d_status model_like_follow(model_rewrite *plan, const model_loader *loader,
                              model_audience audience, fp8d_error *error) {
  const model_reference *reference = plan->reference;
  const matching m = {
      plan,     loader,        reference, calloc(reference->model.count + 1, sizeof(bool)),
      audience, json_object(), error};
  const fp8d_status status = m.taken && m.layers ? follow_all(&m) : fp8_fail_memory(error);
  free(m.taken);
  json_decref(m.layers);
  return status;
}
