/* What `fp8 convert` prints: the plan or the error report, as a table or as JSON. */
#include <stdlib.h>

#include "client/cli/models.h"

enum { WORST_SHOWN = 10 };

static void print_summary(const char *verb, const model_outcome *outcome) {
  const model_rewrite *plan = outcome->plan;
  printf("%s%s%s: %zu of %zu tensors in %s (%s%s), %s -> %s", verb, outcome->output ? " " : "",
         cli_safe(outcome->output ?: "").text, plan->counts[MODEL_ACTION_QUANTIZE],
         plan->model->count, model_rewrite_formats(plan), plan->scheme_name,
         plan->reference                ? " the reference"
         : model_rewrite_is_mixed(plan) ? " and --scheme-for"
                                        : "",
         cli_size(plan->input_bytes).text, cli_size(plan->output_bytes).text);
}

/* The cells of a tensor's row but for its name, with * for each number of a layer or an expert. */
static json_t *row_key(const model_rewrite *plan, size_t index) {
  const file_entry *data = plan->model->tensors[index].source.data;
  char name[FP8D_MAX_NAME], reason[2 * FP8D_MAX_NAME];
  model_generic_name(data->name, "*", name, sizeof name);
  model_generic_name(plan->steps[index].reason, "*", reason, sizeof reason);
  const bool is_other = model_rewrite_has_other_scheme(plan, index);
  return json_pack("[o s s s++ o]", cli_json_text(name), data->type->name,
                   file_entry_shape(data).text, model_action_name(plan->steps[index].action),
                   is_other ? " as " : "", is_other ? plan->steps[index].preset->name : "",
                   cli_json_text(reason));
}

/* `groups` maps the text of a row to the array of its tensors' indices. */
static bool group_layers(const model_rewrite *plan, const size_t *order, json_t *groups) {
  bool grouped = true;
  for (size_t i = 0; grouped && i < plan->model->count; i++) {
    json_t *row = row_key(plan, order[i]);
    char *key = json_dumps(row, JSON_COMPACT);
    if (key && !json_object_get(groups, key)) json_object_set_new(groups, key, json_array());
    grouped = key && !json_array_append_new(json_object_get(groups, key),
                                            json_integer((json_int_t)order[i]));
    free(key);
    json_decref(row);
  }
  return grouped;
}

static void add_group(cli_table *table, const model_rewrite *plan, const json_t *indices) {
  const size_t first = (size_t)json_integer_value(json_array_get(indices, 0));
  const size_t count = json_array_size(indices);
  json_t *row = row_key(plan, first);
  cli_cell(table, "%s",
           count > 1 ? json_string_value(json_array_get(row, 0)) ?: ""
                     : plan->model->tensors[first].name);
  cli_cell(table, "%zu", count);
  for (size_t cell = 1; cell <= 4; cell++)
    cli_cell(table, "%s", json_string_value(json_array_get(row, cell)) ?: "");
  json_decref(row);
}

static fp8d_status print_plan(cli *c, const model_outcome *outcome) {
  const model_checkpoint *model = outcome->plan->model;
  size_t *order = fp8_arena_alloc(&c->arena, model->count, sizeof *order);
  if (!order) return fp8_fail_memory(&c->error);
  for (size_t i = 0; i < model->count; i++) order[i] = i;
  model_sort(model, order, model->count);
  json_t *groups = json_object(), *indices;
  if (!group_layers(outcome->plan, order, groups)) {
    json_decref(groups);
    return fp8_fail_memory(&c->error);
  }
  cli_table table = {.align = "lrllll"};
  cli_headings(&table, "tensors|count|dtype|shape|action|reason");
  const char *key;
  json_object_foreach(groups, key, indices) add_group(&table, outcome->plan, indices);
  json_decref(groups);
  FP8_TRY(cli_print_table(c, &table));
  print_summary("\nWould write", outcome);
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

static fp8d_status print_errors(cli *c, const model_outcome *outcome, const size_t *worst_first) {
  const model_rewrite *plan = outcome->plan;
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
  if (!outcome->written) return FP8D_OK;
  print_summary("\nWrote", outcome);
  printf(" in %s\n", cli_duration(outcome->seconds).text);
  if (outcome->resumed_shards)
    printf("Resumed with %zu of %zu shards finished\n", outcome->resumed_shards,
           plan->model->shard_count);
  puts(MODEL_REPORT_CAVEAT);
  return FP8D_OK;
}

fp8d_status cli_print_conversion(cli *c, const model_outcome *outcome) {
  if (c->json) return cli_print_json(c, model_report_json(outcome));
  if (outcome->dry_run) return print_plan(c, outcome);
  if (cli_has(c, "quiet")) return FP8D_OK;
  size_t *worst_first = model_rewrite_worst_first(outcome->plan);
  if (!worst_first) return fp8_fail_memory(&c->error);
  const fp8d_status status = print_errors(c, outcome, worst_first);
  free(worst_first);
  return status;
}
