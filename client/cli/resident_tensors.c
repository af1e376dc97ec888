/* `fp8 tensor`: the commands that need no file. */
#include <ctype.h>
#include <stdlib.h>

#include "client/cli/resident.h"

#define SHARED (CLI_JSON | CLI_CLIENT)

/* "4096x1024", or "" for a scalar. */
static fp8d_status parse_shape(cli *c, const char *text, fp8d_tensor *tensor) {
  char *rest = (char *)text;
  for (tensor->rank = 0; isdigit((unsigned char)*rest) && tensor->rank < FP8D_MAX_RANK;) {
    tensor->shape[tensor->rank++] = strtoll(rest, &rest, 10);
    if ((*rest == 'x' || *rest == ',') && rest[1]) rest++;
  }
  if (!*rest) return FP8D_OK;
  return cli_usage(c, "'%s' is no shape like 4096x1024, of up to %d dimensions", text,
                   FP8D_MAX_RANK);
}

static void add_row(cli_table *table, const json_t *tensor) {
  const json_t *storage = json_object_get(tensor, "storage");
  const json_t *scaling =
      json_is_true(json_object_get(tensor, "scaled")) ? json_object_get(storage, "scaling") : NULL;
  fp8d_tensor shape = {0};
  store_read_shape(tensor, &shape, NULL);
  cli_cell(table, "%s", cli_field(tensor, "name"));
  cli_cell(table, "%s", cli_field(tensor, "dtype"));
  cli_cell(table, "%s", fp8_shape_of(&shape).text);
  cli_cell(table, "%s",
           scaling && !*cli_field(scaling, "name") ? "other" : cli_field(scaling, "name"));
  if (*cli_field(scaling, "recipe"))
    cli_cell(table, "%s[%lld]", cli_field(scaling, "recipe"), cli_count(scaling, "slot"));
  else
    cli_cell(table, "%s", "");
  cli_cell(table, "%lld", cli_count(storage, "id"));
  cli_cell(table, "%s", cli_size(cli_count(storage, "bytes")).text);
  cli_cell(table, "%s", cli_size(cli_count(storage, "transpose_bytes")).text);
}

static fp8d_status run_list(cli *c) {
  fp8d_list names;
  json_t *report;
  FP8_TRY(cli_named_tensors(c, 0, &names));
  FP8_TRY(cli_describe(c, names, NULL, &report));
  json_object_del(report, "recipes");
  if (c->json) return cli_print_json(c, report);
  const json_t *tensors = json_object_get(report, "tensors");
  cli_table table = {.align = "lllllrrr"};
  cli_headings(&table, "name|dtype|shape|scaling|recipe|storage|size|transpose");
  for (size_t i = 0; i < json_array_size(tensors); i++) add_row(&table, json_array_get(tensors, i));
  json_decref(report);
  return cli_print_table(c, &table);
}

CLI_COMMAND(tensor_list, .name = "tensor list", .arguments = "[NAME...]", .section = CLI_STATE,
            .summary = "List resident tensors", .shared = SHARED, .run = run_list,
            .description = "Tensors with the same storage number are views of the same memory.",
            .examples = CLI_EXAMPLES({"fp8 tensor list --server local", "All of this user's"}));

static fp8d_status run_create(cli *c) {
  fp8d_tensor tensor = store_resident(c->arguments[0], FP8D_PART_DATA);
  FP8_TRY(parse_shape(c, c->arguments[1], &tensor));
  tensor.dtype = cli_dtype(c, "dtype", FP8D_DTYPE_UNSET);
  fp8d_op op = cli_create_op(c);
  op.out = (fp8d_list){&tensor, 1};
  op.dtype = cli_dtype(c, "nominal", FP8D_DTYPE_UNSET);
  if (cli_has(c, "exist-ok")) op.options |= FP8D_EXIST_OK;
  return cli_change_state(c, &op, 1);
}

CLI_COMMAND(
    tensor_create, .name = "tensor create", .arguments = "NAME SHAPE", .section = CLI_STATE,
    .summary = "Create a resident tensor of zeros", .shared = SHARED, .run = run_create,
    .options = CLI_OPTIONS(
        {"dtype", CLI_CHOICE, cli_choices.dtypes, "Its dtype (default: the FP8 format)"},
        {"nominal", CLI_CHOICE, cli_choices.floats,
         "The dtype that an FP8 tensor stands for (default: FP8D_DEFAULT_DTYPE, else f32)"},
        {"exist-ok", CLI_SWITCH, NULL, "Leave it as it is if it exists, and was created alike"},
        CLI_STORAGE_OPTIONS),
    .examples = CLI_EXAMPLES({"fp8 tensor create w 4096x1024 --scaling block --server local",
                              "An FP8 matrix with one scale for each 128x128 block"}));

/* Narrows `x`, whose shape `view` has, to the rows "FIRST:END" of its first dimension. */
static fp8d_status take_rows(cli *c, const char *text, fp8d_tensor *x, fp8d_tensor *view) {
  char *rest;
  const int64_t rows = view->rank ? view->shape[0] : 0;
  const int64_t first = strtoll(text, &rest, 10);
  const bool has_colon = *rest == ':';
  const int64_t end = has_colon && *++rest ? strtoll(rest, &rest, 10) : rows;
  if (!has_colon || *rest) return cli_usage(c, "--rows takes FIRST:END, not '%s'", text);
  if (view->rank == 0 || first < 0 || first > end || end > rows)
    return fp8_fail(&c->error, FP8D_INVALID, "%s has shape %s, so no rows %s", x->name,
                    fp8_shape_of(view).text, text);
  view->shape[0] = 1;
  const int64_t row = fp8_tensor_elements(view);
  view->shape[0] = end - first;
  *x = fp8_tensor_narrow(x, (fp8_range){first * row, (end - first) * row});
  return FP8D_OK;
}

static fp8d_status run_view(cli *c) {
  fp8d_tensor x = store_resident(c->arguments[0], FP8D_PART_DATA);
  fp8d_tensor view = store_resident(c->arguments[1], FP8D_PART_DATA);
  json_t *report;
  FP8_TRY(cli_describe(c, (fp8d_list){&x, 1}, NULL, &report));
  const fp8d_status status =
      store_read_shape(json_array_get(json_object_get(report, "tensors"), 0), &view, &c->error);
  json_decref(report);
  FP8_TRY(status);
  if (cli_has(c, "rows")) FP8_TRY(take_rows(c, cli_text(c, "rows", NULL), &x, &view));
  if (cli_has(c, "shape")) FP8_TRY(parse_shape(c, cli_text(c, "shape", NULL), &view));
  return cli_change_state(c, &FP8D_OP(FP8D_OP_VIEW, .x = {&x, 1}, .out = {&view, 1}), 1);
}

CLI_COMMAND(tensor_view, .name = "tensor view", .arguments = "NAME NEW", .section = CLI_STATE,
            .summary = "Name rows or another shape of a tensor, sharing its memory",
            .shared = SHARED, .run = run_view,
            .options = CLI_OPTIONS({"rows", CLI_TEXT, "FIRST:END",
                                    "A range of the first dimension"},
                                   {"shape", CLI_TEXT, "SHAPE", "The view's shape, such as 8x512"}),
            .examples = CLI_EXAMPLES({"fp8 tensor view qkv q --rows 0:1024 --server local",
                                      "The first 1,024 rows"}));

static fp8d_status derive(cli *c, fp8d_op_kind kind, fp8d_dtype dtype) {
  const fp8d_tensor x = store_resident(c->arguments[0], FP8D_PART_DATA);
  fp8d_tensor out = store_resident(c->arguments[1], FP8D_PART_DATA);
  out.dtype = dtype;
  return cli_change_state(c, &FP8D_OP(kind, .x = {&x, 1}, .out = {&out, 1}), 1);
}

static fp8d_status run_bitcast(cli *c) {
  const fp8d_dtype dtype = fp8d_dtype_from_name(c->arguments[2]);
  if (!dtype)
    return cli_usage(c, "DTYPE is one of %s, not '%s'", cli_choices.dtypes, c->arguments[2]);
  return derive(c, FP8D_OP_BITCAST, dtype);
}

CLI_COMMAND(tensor_bitcast, .name = "tensor bitcast", .arguments = "NAME NEW DTYPE",
            .section = CLI_STATE, .summary = "Name a tensor's bytes as another dtype",
            .shared = SHARED, .run = run_bitcast,
            .examples = CLI_EXAMPLES({"fp8 tensor bitcast w words u32 --server local",
                                      "Four codes a word, so a quarter of the last dimension"}));

static fp8d_status run_clone(cli *c) { return derive(c, FP8D_OP_CLONE, FP8D_DTYPE_UNSET); }

CLI_COMMAND(tensor_clone, .name = "tensor clone", .arguments = "NAME NEW", .section = CLI_STATE,
            .summary = "Copy a tensor with its scales", .shared = SHARED, .run = run_clone,
            .examples = CLI_EXAMPLES({"fp8 tensor clone w backup --server local",
                                      "A copy of its own"}));

static fp8d_status run_layout(cli *c) {
  const bool keeps = strcmp(c->arguments[0], "performance") == 0;
  if (!keeps && strcmp(c->arguments[0], "memory") != 0)
    return cli_usage(c, "HEURISTIC is memory or performance, not '%s'", c->arguments[0]);
  fp8d_op op = FP8D_OP(FP8D_OP_SET_LAYOUT, .options = keeps ? FP8D_KEEP_TRANSPOSE : 0);
  FP8_TRY(cli_named_tensors(c, 1, &op.x));
  return cli_change_state(c, &op, 1);
}

CLI_COMMAND(tensor_layout, .name = "tensor layout", .arguments = "HEURISTIC NAME...",
            .section = CLI_STATE, .summary = "Add (performance) or drop (memory) kept transposes",
            .shared = SHARED, .run = run_layout,
            .examples = CLI_EXAMPLES({"fp8 tensor layout performance w --server local",
                                      "From now on, every write to w also writes its transpose"}));

static fp8d_status run_free(cli *c) {
  fp8d_op op = FP8D_OP(FP8D_OP_FREE);
  FP8_TRY(cli_named_tensors(c, 0, &op.x));
  return cli_change_state(c, &op, 1);
}

CLI_COMMAND(tensor_free, .name = "tensor free", .arguments = "NAME...", .section = CLI_STATE,
            .summary = "Free resident tensors", .shared = SHARED, .run = run_free,
            .examples = CLI_EXAMPLES({"fp8 tensor free w backup --server local",
                                      "Both, or neither"}));
