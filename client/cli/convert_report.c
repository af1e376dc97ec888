/* What `fp8 convert` prints: the plan or the error report, as a table or as JSON. */
#include <stdlib.h>

#include "client/cli/models.h"

enum { WORST_SHOWN = 10 };

static json_t *tensor_json(const cli_conversion *conversion, size_t index) {
  const model_rewrite *plan = conversion->plan;
  const file_entry *data = plan->model->tensors[index].source.data;
  const model_step *step = &plan->steps[index];
  json_t *shape = json_array();
  for (int32_t i = 0; i < data->rank; i++)
    json_array_append_new(shape, json_integer(data->shape[i]));
  json_t *row = json_pack("{so ss so ss so}", "name", cli_json_text(data->name), "dtype",
                          data->type->name, "shape", shape, "fate", model_action_name(step->action),
                          "reason", cli_json_text(step->reason));
  if (row && !conversion->dry_run && step->action == MODEL_ACTION_QUANTIZE)
    json_object_update_new(row, cli_json_stats(&plan->stats[index]));
  return row;
}

static json_t *tensors_json(const cli_conversion *conversion, const size_t *worst_first) {
  const model_rewrite *plan = conversion->plan;
  json_t *rows = json_array();
  for (size_t i = 0; i < plan->counts[MODEL_ACTION_QUANTIZE]; i++)
    json_array_append_new(rows, tensor_json(conversion, worst_first[i]));
  for (size_t i = 0; i < plan->model->count; i++)
    if (plan->steps[i].action != MODEL_ACTION_QUANTIZE)
      json_array_append_new(rows, tensor_json(conversion, i));
  if (json_array_size(rows) == plan->model->count) return rows;
  json_decref(rows);
  return NULL;
}

static json_t *names_json(const json_t *names) {
  json_t *texts = json_array();
  for (size_t i = 0; i < json_array_size(names); i++)
    json_array_append_new(texts, cli_json_text(json_string_value(json_array_get(names, i))));
  return texts;
}

static fp8d_status print_json(cli *c, const cli_conversion *conversion, const size_t *worst_first) {
  const model_rewrite *plan = conversion->plan;
  const fp8d_stats total = model_rewrite_total(plan);
  return cli_print_json(
      c, json_pack("{so so ss sb sb sb sI sI sI sI sI sI sf so* so so so so ss}", "input",
                   cli_json_text(c->arguments[0]), "output", cli_json_text(c->arguments[1]),
                   "scheme", plan->preset->name, "pow2", plan->scheme.pow2, "dry_run",
                   conversion->dry_run, "written", conversion->written, "quantized",
                   (json_int_t)plan->counts[MODEL_ACTION_QUANTIZE], "kept",
                   (json_int_t)plan->counts[MODEL_ACTION_KEEP], "input_bytes",
                   (json_int_t)plan->input_bytes, "output_bytes", (json_int_t)plan->output_bytes,
                   "shards", (json_int_t)plan->model->shard_count, "resumed_shards",
                   (json_int_t)conversion->resumed_shards, "seconds", conversion->seconds, "total",
                   conversion->dry_run ? NULL : cli_json_stats(&total), "tensors",
                   tensors_json(conversion, worst_first), "copied", names_json(plan->extras.copied),
                   "left_out", names_json(plan->extras.left_out), "warnings",
                   model_notes_json(&plan->warnings), "note", MODEL_REPORT_CAVEAT));
}

static void print_summary(const cli *c, const char *verb, const model_rewrite *plan) {
  printf("%s %s: %zu of %zu tensors in FP8 (%s), %s -> %s", verb, cli_safe(c->arguments[1]).text,
         plan->counts[MODEL_ACTION_QUANTIZE], plan->model->count, plan->preset->name,
         cli_size(plan->input_bytes).text, cli_size(plan->output_bytes).text);
}

static fp8d_status print_plan(cli *c, const model_rewrite *plan) {
  const model_checkpoint *model = plan->model;
  size_t *order = fp8_arena_alloc(&c->arena, model->count, sizeof *order);
  if (!order) return fp8_fail_memory(&c->error);
  for (size_t i = 0; i < model->count; i++) order[i] = i;
  model_sort(model, order, model->count);
  cli_table table = {.align = "lllll"};
  cli_headings(&table, "tensor|dtype|shape|action|reason");
  for (size_t i = 0; i < model->count; i++) {
    const file_entry *data = model->tensors[order[i]].source.data;
    cli_cell(&table, "%s", data->name);
    cli_cell(&table, "%s", data->type->name);
    cli_cell(&table, "%s", file_entry_shape(data).text);
    cli_cell(&table, "%s", model_action_name(plan->steps[order[i]].action));
    cli_cell(&table, "%s", plan->steps[order[i]].reason);
  }
  FP8_TRY(cli_print_table(c, &table));
  print_summary(c, "\nWould write", plan);
  putchar('\n');
  return FP8D_OK;
}

static void add_figures(cli_table *table, const fp8d_stats *stats) {
  cli_cell(table, "%.3f%%", 100 * pipeline_stats_relative_rms(stats));
  cli_cell(table, "%.2f", pipeline_stats_snr_db(stats));
  cli_cell(table, "%.3g", stats->max_error);
  cli_cell(table, "%.0f", stats->clipped);
  cli_cell(table, "%.0f", stats->flushed);
}

static fp8d_status print_errors(cli *c, const cli_conversion *conversion,
                                const size_t *worst_first) {
  const model_rewrite *plan = conversion->plan;
  const size_t count = plan->counts[MODEL_ACTION_QUANTIZE];
  cli_table table = {.align = "lrrrrr"};
  cli_headings(&table, "worst tensors|relative RMS|SNR dB|largest error|clipped|flushed");
  for (size_t i = 0; i < count && i < WORST_SHOWN; i++) {
    cli_cell(&table, "%s", plan->model->tensors[worst_first[i]].name);
    add_figures(&table, &plan->stats[worst_first[i]]);
  }
  const fp8d_stats total = model_rewrite_total(plan);
  cli_cell(&table, "all %zu", count);
  add_figures(&table, &total);
  FP8_TRY(cli_print_table(c, &table));
  if (!conversion->written) return FP8D_OK;
  print_summary(c, "\nWrote", plan);
  printf(" in %s\n", cli_duration(conversion->seconds).text);
  if (conversion->resumed_shards)
    printf("Resumed with %zu of %zu shards finished\n", conversion->resumed_shards,
           plan->model->shard_count);
  puts(MODEL_REPORT_CAVEAT);
  return FP8D_OK;
}

fp8d_status cli_print_conversion(cli *c, const cli_conversion *conversion) {
  if (!c->json && conversion->dry_run) return print_plan(c, conversion->plan);
  if (!c->json && cli_has(c, "quiet")) return FP8D_OK;
  size_t *worst_first = model_rewrite_worst_first(conversion->plan);
  if (!worst_first) return fp8_fail_memory(&c->error);
  const fp8d_status status =
      c->json ? print_json(c, conversion, worst_first) : print_errors(c, conversion, worst_first);
  free(worst_first);
  return status;
}
