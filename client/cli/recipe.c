/* `fp8 recipe`: named scaling states. */
#include <math.h>
#include <stdlib.h>

#include "client/cli/resident.h"

#define SHARED (CLI_JSON | CLI_CLIENT)

static fp8d_status run_create(cli *c) {
  const bool current = cli_has(c, "current");
  const int64_t history = cli_integer(c, "history", 1024);
  const int64_t margin = cli_integer(c, "margin", 0);
  if (current && (cli_has(c, "history") || cli_has(c, "margin") || cli_has(c, "algorithm")))
    return cli_usage(c,
                     "--history, --margin and --algorithm are for delayed scaling, not --current");
  if (history == 0) return cli_usage(c, "--history must be 1 or more");
  const bool most_recent = strcmp(cli_text(c, "algorithm", "max"), "max") != 0;
  const fp8d_op op = FP8D_OP(
      FP8D_OP_RECIPE_CREATE, .recipe = c->arguments[0], .slots = cli_integer(c, "slots", 1),
      .backward_slots = cli_integer(c, "backward-slots", 0), .history = current ? 0 : history,
      .format = cli_dtype(c, "format", FP8D_DTYPE_UNSET),
      .backward_format = cli_dtype(c, "backward-format", FP8D_DTYPE_UNSET),
      .margin = (int32_t)fp8_max(fp8_min(margin, INT32_MAX), INT32_MIN),
      .epsilon = (float)cli_number(c, "epsilon", 0),
      .options = (most_recent ? FP8D_MOST_RECENT : 0) | (cli_has(c, "pow2") ? FP8D_POW2 : 0) |
                 (cli_has(c, "exist-ok") ? FP8D_EXIST_OK : 0));
  return cli_change_state(c, &op, 1);
}

CLI_COMMAND(
    recipe_create, .name = "recipe create", .arguments = "NAME", .section = CLI_STATE,
    .summary = "Create a scaling state", .shared = SHARED, .run = run_create,
    .options = CLI_OPTIONS(
        {"slots", CLI_INTEGER, "N", "How many scales it keeps (default: 1)"},
        {"history", CLI_INTEGER, "N", "The amaxes kept for each slot (default: 1024)"},
        {"algorithm", CLI_CHOICE, "max|most_recent", "Which amax sets the scale (default: max)"},
        {"margin", CLI_SIGNED, "N", "Divide scales by 2^N (default: 0)"},
        {"format", CLI_CHOICE, cli_choices.formats,
         "The slots' format (default: FP8D_DEFAULT_FORMAT, else e4m3fn)"},
        {"backward-slots", CLI_INTEGER, "N", "Hybrid: the last N slots are for gradients"},
        {"backward-format", CLI_CHOICE, cli_choices.formats, "Their format (default: e5m2)"},
        {"current", CLI_SWITCH, NULL, "Current scaling: each cast uses its own amax"},
        {"epsilon", CLI_NUMBER, "X", "With --current: the least amax (default: 0)"},
        {"pow2", CLI_SWITCH, NULL, "With --current: round scales down to a power of two"},
        {"exist-ok", CLI_SWITCH, NULL, "Leave it as it is if it exists, and was created alike"}),
    .examples =
        CLI_EXAMPLES({"fp8 recipe create layers --slots 96 --backward-slots 32 --server local",
                      "Hybrid delayed scaling"}));

static fp8d_status run_list(cli *c) {
  json_t *report;
  FP8_TRY(cli_describe(c, (fp8d_list){0}, NULL, &report));
  json_object_del(report, "tensors");
  if (c->json) return cli_print_json(c, report);
  const json_t *recipes = json_object_get(report, "recipes");
  cli_table table = {.align = "llrlrrr"};
  cli_headings(&table, "name|scaling|slots|format|history|margin|size");
  for (size_t i = 0; i < json_array_size(recipes); i++) {
    const json_t *recipe = json_array_get(recipes, i);
    const bool hybrid = cli_count(recipe, "backward_slots");
    cli_cell(&table, "%s", cli_field(recipe, "name"));
    cli_cell(&table, "%s",
             cli_count(recipe, "history") ? cli_field(recipe, "algorithm") : "current");
    cli_cell(&table, "%lld", cli_count(recipe, "slots"));
    cli_cell(&table, "%s%s%s", cli_field(recipe, "format"), hybrid ? "+" : "",
             hybrid ? cli_field(recipe, "backward_format") : "");
    cli_cell(&table, "%lld", cli_count(recipe, "history"));
    cli_cell(&table, "%lld", cli_count(recipe, "margin"));
    cli_cell(&table, "%s", cli_size(cli_count(recipe, "bytes")).text);
  }
  json_decref(report);
  return cli_print_table(c, &table);
}

CLI_COMMAND(recipe_list, .name = "recipe list", .arguments = "", .section = CLI_STATE,
            .summary = "List scaling states", .shared = SHARED, .run = run_list,
            .examples = CLI_EXAMPLES({"fp8 recipe list --server local", "All of this user's"}));

static fp8d_status print_slots(cli *c, const float *scale, const float *amax, int64_t slots) {
  cli_table table = {.align = "rrr"};
  cli_headings(&table, "slot|scale|amax");
  for (int64_t i = 0; i < slots; i++) {
    cli_cell(&table, "%lld", (long long)i);
    cli_cell(&table, "%.9g", scale[i]);
    cli_cell(&table, "%.9g", amax[i]);
  }
  return cli_print_table(c, &table);
}

static json_t *numbers_json(const float *values, int64_t count) {
  json_t *numbers = json_array();
  for (int64_t i = 0; i < count; i++) json_array_append_new(numbers, cli_json_number(values[i]));
  return numbers;
}

static fp8d_status show(cli *c, json_t *recipe) {
  const int64_t slots = cli_count(recipe, "slots");
  float *values = fp8_arena_alloc(&c->arena, (size_t)slots, 2 * sizeof *values);
  if (!values) return fp8_fail_memory(&c->error);
  const fp8d_tensor parts[] = {store_resident(c->arguments[0], FP8D_PART_SCALE),
                               store_resident(c->arguments[0], FP8D_PART_AMAX)};
  const fp8d_tensor out[] = {fp8_vector(FP8D_F32, slots, values),
                             fp8_vector(FP8D_F32, slots, values + slots)};
  FP8_TRY(cli_run(c, &FP8D_OP(FP8D_OP_COPY, .x = {parts, 2}, .out = {out, 2}), 1, NULL));
  if (!c->json) return print_slots(c, values, values + slots, slots);
  json_object_set_new(recipe, "scale", numbers_json(values, slots));
  json_object_set_new(recipe, "amax", numbers_json(values + slots, slots));
  return cli_print_json(c, json_incref(recipe));
}

static fp8d_status run_show(cli *c) {
  json_t *report;
  FP8_TRY(cli_describe(c, (fp8d_list){0}, c->arguments[0], &report));
  const fp8d_status status = show(c, json_array_get(json_object_get(report, "recipes"), 0));
  json_decref(report);
  return status;
}

CLI_COMMAND(recipe_show, .name = "recipe show", .arguments = "NAME", .section = CLI_STATE,
            .summary = "Show each slot's scale, and its amax since the last update",
            .shared = SHARED, .run = run_show,
            .examples = CLI_EXAMPLES({"fp8 recipe show layers --json --server local",
                                      "For a script"}));

static fp8d_status run_set(cli *c) {
  const char *const options[] = {"scale", "amax"};
  const fp8d_part parts[] = {FP8D_PART_SCALE, FP8D_PART_AMAX};
  float values[2];
  fp8d_tensor x[2];
  fp8d_tensor out[2];
  size_t count = 0;
  for (int i = 0; i < 2; i++) {
    if (!cli_has(c, options[i])) continue;
    values[i] = (float)cli_number(c, options[i], 0);
    if (values[i] < 0 || !isfinite(values[i]) || (parts[i] == FP8D_PART_SCALE && values[i] == 0))
      return cli_usage(c, "--%s must be positive and fit f32", options[i]);
    const fp8d_tensor part = store_resident(c->arguments[0], parts[i]);
    x[count] = fp8_vector(FP8D_F32, 1, &values[i]);
    out[count++] = fp8_tensor_narrow(&part, (fp8_range){cli_integer(c, "slot", 0), 1});
  }
  if (count == 0) return cli_usage(c, "give --scale or --amax");
  return cli_change_state(c, &FP8D_OP(FP8D_OP_COPY, .x = {x, count}, .out = {out, count}), 1);
}

CLI_COMMAND(recipe_set, .name = "recipe set", .arguments = "NAME", .section = CLI_STATE,
            .summary = "Set one slot's scale or amax", .shared = SHARED, .run = run_set,
            .options = CLI_OPTIONS({"slot", CLI_INTEGER, "N", "The slot (default: 0)"},
                                   {"scale", CLI_NUMBER, "X", "The multiplier for its next casts"},
                                   {"amax", CLI_NUMBER, "X", "The amax for its next update"}),
            .examples = CLI_EXAMPLES({"fp8 recipe set layers --slot 3 --scale 64 --server local",
                                      "A warm start"}));

static fp8d_status run_on_recipe(cli *c, fp8d_op_kind kind) {
  return cli_change_state(c, &FP8D_OP(kind, .recipe = c->arguments[0]), 1);
}

static fp8d_status run_update(cli *c) { return run_on_recipe(c, FP8D_OP_RECIPE_UPDATE); }
static fp8d_status run_reset(cli *c) { return run_on_recipe(c, FP8D_OP_RECIPE_RESET); }
static fp8d_status run_free(cli *c) { return run_on_recipe(c, FP8D_OP_RECIPE_FREE); }

CLI_COMMAND(recipe_update, .name = "recipe update", .arguments = "NAME", .section = CLI_STATE,
            .summary = "Derive every slot's next scale from its amaxes", .shared = SHARED,
            .run = run_update,
            .examples = CLI_EXAMPLES({"fp8 recipe update layers --server local", "Once a step"}));

CLI_COMMAND(recipe_reset, .name = "recipe reset", .arguments = "NAME", .section = CLI_STATE,
            .summary = "Clear the history, and set every scale to 1", .shared = SHARED,
            .run = run_reset,
            .examples = CLI_EXAMPLES({"fp8 recipe reset layers --server local",
                                      "As when it was created"}));

CLI_COMMAND(recipe_free, .name = "recipe free", .arguments = "NAME", .section = CLI_STATE,
            .summary = "Free a scaling state that no tensor is bound to", .shared = SHARED,
            .run = run_free,
            .examples = CLI_EXAMPLES({"fp8 recipe free layers --server local",
                                      "After its tensors"}));
