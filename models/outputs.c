#include "models/outputs.h"

#include <inttypes.h>

model_output model_output_plain(const model_rewrite *plan, const model_member *member) {
  const file_entry *data = member->source.data;
  const fp8_dtype_info *type =
      member->source.scale ? fp8_dtype_info_of(plan->wide_dtype) : data->type;
  return (model_output){{data->name, type, .rank = data->rank, .shape = data->shape}};
}

/* Plans keep pointers in JSON objects, which are their only maps. */
static void *pointer_at(const json_t *map, const char *key) {
  return (void *)(intptr_t)json_integer_value(json_object_get(map, key)); /* NOLINT */
}

static bool set_pointer(json_t *map, const char *key, const void *pointer) {
  return json_object_set_new_nocheck(map, key, json_integer((json_int_t)(intptr_t)pointer)) == 0;
}

static fp8d_status add_output(model_rewrite *plan, size_t member, model_output output,
                              model_output **added, fp8d_error *error) {
  fp8_arena *arena = &plan->model->arena;
  output.owner = member;
  file_entry *const entries[] = {&output.data, &output.scale, &output.packed, &output.global, NULL};
  for (size_t i = 0; entries[i]; i++) {
    file_entry *entry = entries[i];
    if (!entry->type) continue;
    entry->shape = fp8_arena_copy(arena, entry->shape, (size_t)entry->rank, sizeof *entry->shape);
    if (!entry->name || !entry->shape) return fp8_fail_memory(error);
    FP8_TRY(file_entry_measure(entry, error));
  }
  *added = fp8_arena_copy(arena, &output, 1, sizeof output);
  return *added ? FP8D_OK : fp8_fail_memory(error);
}

static fp8d_status add_piece(model_rewrite *plan, const file_tensor *source, model_piece piece,
                             fp8d_error *error) {
  fp8_arena *arena = &plan->model->arena;
  model_output *output = piece.output;
  FP8_TRY(file_tensor_slice(source, piece.from, arena, &piece.source, error));
  if (output->bands) piece.source.bands = output->bands;
  piece.is_first = output->filled == 0;
  output->filled += piece.source.data->elements;
  model_piece *added = fp8_arena_copy(arena, &piece, 1, sizeof piece);
  if (!added) return fp8_fail_memory(error);
  model_step *step = &plan->steps[output->owner];
  *(step->pieces ? &step->last_piece->next : &step->pieces) = added;
  step->last_piece = added;
  return FP8D_OK;
}

fp8d_status model_outputs_add_matrix(model_rewrite *plan, size_t member, file_slice slice,
                                     model_output output, fp8d_error *error) {
  model_piece piece = {.member = member, .from = slice};
  FP8_TRY(add_output(plan, member, output, &piece.output, error));
  return add_piece(plan, &plan->model->tensors[member].source, piece, error);
}

fp8d_status model_outputs_add_whole(model_rewrite *plan, size_t member, model_output output,
                                    fp8d_error *error) {
  const bool from_transposed = plan->model->tensors[member].is_transposed;
  if (from_transposed == output.is_transposed)
    return model_outputs_add_matrix(plan, member, (file_slice){0}, output, error);
  const int64_t shape[] = {output.data.shape[0], output.data.shape[2], output.data.shape[1]};
  const fp8_range rows = {0, shape[from_transposed ? 2 : 1]};
  output.data.shape = shape;
  for (int64_t i = 0; i < shape[0]; i++)
    FP8_TRY(model_outputs_add_to_stack(plan, member, (file_slice){i, !from_transposed, rows},
                                       output, (file_slice){i, from_transposed, rows}, error));
  return FP8D_OK;
}

file_entry model_entry_like(const file_entry *entry) {
  if (!entry) return (file_entry){0};
  return (file_entry){entry->name, entry->type, .rank = entry->rank, .shape = entry->shape};
}

fp8d_status model_outputs_add_foreign(model_rewrite *plan, size_t member, const file_entry *entry,
                                      fp8d_error *error) {
  model_piece piece = {.member = member, .is_foreign = true};
  const model_output output = {model_entry_like(entry)};
  FP8_TRY(add_output(plan, member, output, &piece.output, error));
  return add_piece(plan, &(file_tensor){entry}, piece, error);
}

/* Two pieces may share a scale only if it is the only one of each. */
static bool fits_tiles(const model_output *stack, file_slice to) {
  const fp8d_tile tile = stack->scheme.tile;
  const int64_t height = to.transposed ? tile.cols : tile.rows;
  const bool has_one_scale = stack->scale.elements <= stack->data.shape[0];
  return !stack->scale.type || has_one_scale || (height != FP8D_ALL && to.rows.first % height == 0);
}

fp8d_status model_outputs_add_to_stack(model_rewrite *plan, size_t member, file_slice from,
                                       model_output stack, file_slice to, fp8d_error *error) {
  model_piece piece = {.member = member, .from = from, .to = to};
  const model_member *source = &plan->model->tensors[member];
  if (!(piece.output = pointer_at(plan->stacks, stack.data.name))) {
    FP8_TRY(add_output(plan, member, stack, &piece.output, error));
    if (!set_pointer(plan->stacks, stack.data.name, piece.output)) return fp8_fail_memory(error);
  }
  const file_entry *data = source->source.data, *whole = &piece.output->data;
  const int64_t cols = data->shape[data->rank - (from.transposed ? 2 : 1)];
  if (whole->rank != 3 || to.matrix >= whole->shape[0] ||
      cols != whole->shape[to.transposed ? 1 : 2] ||
      to.rows.first + to.rows.count > whole->shape[to.transposed ? 2 : 1] ||
      !fits_tiles(piece.output, to))
    return fp8_fail(error, FP8D_UNSUPPORTED, "%s does not fit into the stack %s of shape %s",
                    source->name, whole->name, file_entry_shape(whole).text);
  return add_piece(plan, &source->source, piece, error);
}

/* A name that is the same for pieces that must have the same scale; "" if it has none to share. */
static const char *sharing_key(model_checkpoint *model, const model_piece *piece) {
  const model_output *output = piece->output;
  if (!output->scale.type) return "";
  const bool is_whole = piece->to.rows.count == 0;
  if (output->global.type && !output->has_unit_global)
    return is_whole ? model_fused_key(model, output->data.name) : output->global.name;
  if (fp8_is_fp4(output->scheme.format)) return "";
  if (is_whole && !fp8_tile_is_tensor(output->scheme.tile)) return "";
  if (output->scale.elements == 1)
    return is_whole && !output->shares_scale ? model_fused_key(model, output->data.name)
                                             : output->scale.name;
  if (output->scale.elements != output->data.shape[0]) return "";
  return model_text(model, "%s %" PRId64, output->scale.name, piece->to.matrix);
}

/* `firsts` maps a key to the first piece of its ring. */
static fp8d_status link_piece(model_rewrite *plan, model_piece *piece, json_t *firsts,
                              fp8d_error *error) {
  const file_entry *data = &piece->output->data;
  if (piece->output->filled != data->elements)
    return fp8_fail(error, FP8D_BAD_FILE, "%s cannot be stacked: an expert is missing", data->name);
  const char *key = sharing_key(plan->model, piece);
  if (!key) return fp8_fail_memory(error);
  if (!*key) return FP8D_OK;
  model_piece *first = pointer_at(firsts, key);
  if (!first) return set_pointer(firsts, key, piece) ? FP8D_OK : fp8_fail_memory(error);
  piece->next_shared = first->next_shared ? first->next_shared : first;
  first->next_shared = piece;
  if (piece->output->shares_scale) piece->output->scale_is_elsewhere = true;
  return FP8D_OK;
}

fp8d_status model_outputs_finish(model_rewrite *plan, fp8d_error *error) {
  json_t *firsts = json_object();
  fp8d_status status = FP8D_OK;
  for (size_t i = 0; i < plan->model->count; i++)
    for (model_piece *piece = plan->steps[i].pieces; piece && !status; piece = piece->next)
      status = link_piece(plan, piece, firsts, error);
  json_decref(firsts);
  return status;
}
