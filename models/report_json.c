#include "models/report_json.h"

#include <stdlib.h>

#include "files/pipeline/job.h"

static json_t *shape_json(const file_entry *entry) {
  json_t *shape = json_array();
  for (int32_t i = 0; i < entry->rank; i++)
    json_array_append_new(shape, json_integer(entry->shape[i]));
  return shape;
}

static json_t *tensor_json(const model_outcome *outcome, size_t index) {
  const model_rewrite *plan = outcome->plan;
  const file_entry *data = plan->model->tensors[index].source.data;
  const model_step *step = &plan->steps[index];
  json_t *row = json_pack("{so ss so ss so}", "name", file_name_json(data->name), "dtype",
                          data->type->name, "shape", shape_json(data), "fate",
                          model_action_name(step->action), "reason", file_name_json(step->reason));
  if (step->preset) json_object_set_new(row, "scheme", json_string(step->preset->name));
  if (row && !outcome->dry_run && step->action == MODEL_ACTION_QUANTIZE)
    json_object_update_new(row, pipeline_stats_json(&plan->stats[index]));
  return row;
}

static json_t *tensors_json(const model_outcome *outcome) {
  const model_rewrite *plan = outcome->plan;
  size_t *worst_first = model_rewrite_worst_first(plan);
  if (!worst_first) return NULL;
  json_t *rows = json_array();
  for (size_t i = 0; i < plan->counts[MODEL_ACTION_QUANTIZE]; i++)
    json_array_append_new(rows, tensor_json(outcome, worst_first[i]));
  free(worst_first);
  for (size_t i = 0; i < plan->model->count; i++)
    if (plan->steps[i].action != MODEL_ACTION_QUANTIZE)
      json_array_append_new(rows, tensor_json(outcome, i));
  if (json_array_size(rows) == plan->model->count) return rows;
  json_decref(rows);
  return NULL;
}

static json_t *names_json(const json_t *names) {
  json_t *texts = json_array();
  for (size_t i = 0; i < json_array_size(names); i++)
    json_array_append_new(texts, file_name_json(json_string_value(json_array_get(names, i))));
  return texts;
}

json_t *model_report_json(const model_outcome *outcome) {
  const model_rewrite *plan = outcome->plan;
  const fp8d_stats total = model_rewrite_total(plan);
  /* clang-format off */
  return json_pack("{so so ss sb sb sb sI sI sI sI sI sI sf so* so so so so ss}",
                   "input", file_name_json(outcome->input),
                   "output", outcome->output ? file_name_json(outcome->output) : json_null(),
                   "scheme", plan->scheme_name,
                   "pow2", plan->pow2,
                   "dry_run", outcome->dry_run,
                   "written", outcome->written,
                   "quantized", (json_int_t)plan->counts[MODEL_ACTION_QUANTIZE],
                   "kept", (json_int_t)plan->counts[MODEL_ACTION_KEEP],
                   "input_bytes", (json_int_t)plan->input_bytes,
                   "output_bytes", (json_int_t)plan->output_bytes,
                   "shards", (json_int_t)plan->model->shard_count,
                   "resumed_shards", (json_int_t)outcome->resumed_shards,
                   "seconds", outcome->seconds,
                   "total", outcome->dry_run ? NULL : pipeline_stats_json(&total),
                   "tensors", tensors_json(outcome),
                   "copied", names_json(plan->extras.copied),
                   "left_out", names_json(plan->extras.left_out),
                   "warnings", model_notes_json(&plan->warnings),
                   "note", MODEL_REPORT_CAVEAT);
  /* clang-format on */
}

static json_t *entry_json(const file_entry *entry) {
  if (!entry->type) return NULL;
  return json_pack("{so ss so}", "name", file_name_json(entry->name), "dtype", entry->type->name,
                   "shape", shape_json(entry));
}

static json_t *slice_json(file_slice slice) {
  if (slice.rows.count == 0) return NULL;
  return json_pack("{sI sb sI sI}", "matrix", (json_int_t)slice.matrix, "transposed",
                   slice.transposed, "first", (json_int_t)slice.rows.first, "rows",
                   (json_int_t)slice.rows.count);
}

static json_t *tile_json(fp8d_tile tile, bool transposed) {
  return json_pack("[II]", (json_int_t)(transposed ? tile.cols : tile.rows),
                   (json_int_t)(transposed ? tile.rows : tile.cols));
}

/* The lowest address in the piece's ring. */
static json_t *ring_json(const model_piece *piece) {
  const model_piece *lowest = piece;
  for (const model_piece *p = piece->next_shared; p && p != piece; p = p->next_shared)
    if ((uintptr_t)p < (uintptr_t)lowest) lowest = p;
  return piece->next_shared ? json_integer((json_int_t)(uintptr_t)lowest) : NULL;
}

static fp8d_status add_bytes(json_t *object, const file_entry *entry, fp8d_error *error) {
  json_t *bytes = json_array();
  if (json_object_set_new(object, "bytes", bytes)) return fp8_fail_memory(error);
  for (int64_t i = 0; i < entry->bytes; i++) {
    unsigned char byte;
    FP8_TRY(file_entry_read(entry, i, &byte, 1, error));
    if (json_array_append_new(bytes, json_integer(byte))) return fp8_fail_memory(error);
  }
  return FP8D_OK;
}

static fp8d_status add_piece(json_t *pieces, const model_piece *piece, fp8d_error *error) {
  const model_output *output = piece->output;
  /* clang-format off */
  json_t *object = json_pack("{sI so* so* so so* so* so* sb so* sb so so sb sI sb so*}",
                             "source", (json_int_t)piece->member,
                             "from", slice_json(piece->from),
                             "to", slice_json(piece->to),
                             "data", entry_json(&output->data),
                             "scale", entry_json(&output->scale),
                             "packed", entry_json(&output->packed),
                             "global", entry_json(&output->global),
                             "global_divides", output->global_divides,
                             "unit_global_limit",
                             output->has_unit_global ? json_real(MODEL_UNIT_GLOBAL_LIMIT) : NULL,
                             "search", output->scheme.search,
                             "tile", tile_json(output->scheme.tile, piece->to.transposed),
                             "stack_tile", tile_json(output->scheme.tile, false),
                             "pow2", output->scheme.pow2,
                             "bands", (json_int_t)output->bands,
                             "scale_is_elsewhere", output->scale_is_elsewhere,
                             "shares_with", ring_json(piece));
  /* clang-format on */
  if (json_array_append_new(pieces, object)) return fp8_fail_memory(error);
  return piece->is_foreign ? add_bytes(object, piece->source.data, error) : FP8D_OK;
}

fp8d_status model_pieces_json(const model_rewrite *plan, json_t **pieces, fp8d_error *error) {
  fp8d_status status = (*pieces = json_array()) ? FP8D_OK : fp8_fail_memory(error);
  for (size_t i = 0; i < plan->model->count; i++)
    for (const model_piece *piece = plan->steps[i].pieces; piece && !status; piece = piece->next)
      status = add_piece(*pieces, piece, error);
  if (status != FP8D_OK) json_decref(*pieces);
  return status;
}
