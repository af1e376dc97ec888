#include "client/cli/resident.h"

fp8d_op cli_create_op(const cli *c) {
  const bool keeps = strcmp(cli_text(c, "heuristic", "memory"), "performance") == 0;
  fp8d_op op = FP8D_OP(FP8D_OP_CREATE, .options = keeps ? FP8D_KEEP_TRANSPOSE : 0,
                       .recipe = cli_text(c, "recipe", NULL), .slot = cli_integer(c, "slot", 0));
  const fp8_scheme scheme = cli_scheme(c);
  fp8_scheme_to_op(&scheme, &op);
  return op;
}

fp8d_status cli_print_done(cli *c) {
  return c->json ? cli_print_json(c, json_pack("{sb}", "ok", true)) : FP8D_OK;
}

fp8d_status cli_change_state(cli *c, const fp8d_op *ops, size_t count) {
  FP8_TRY(cli_connect_daemon(c));
  FP8_TRY(cli_run(c, ops, count, NULL));
  return cli_print_done(c);
}

static fp8d_status add_next_page(cli *c, json_t *report) {
  const char *after = json_string_value(json_object_get(report, "next"));
  json_t *page;
  FP8_TRY(cli_run(c, &FP8D_OP(FP8D_OP_DESCRIBE, .after = after, .limit = STORE_PAGE), 1, &page));
  json_object_del(report, "next");
  const bool failed =
      json_array_extend(json_object_get(report, "tensors"), json_object_get(page, "tensors")) ||
      json_array_extend(json_object_get(report, "recipes"), json_object_get(page, "recipes")) ||
      json_object_update_missing(report, page);
  json_decref(page);
  return failed ? fp8_fail_memory(&c->error) : FP8D_OK;
}

fp8d_status cli_describe(cli *c, fp8d_list names, const char *recipe, json_t **report) {
  FP8_TRY(cli_connect_daemon(c));
  if (names.count || recipe)
    return cli_run(c, &FP8D_OP(FP8D_OP_DESCRIBE, .x = names, .recipe = recipe), 1, report);
  FP8_TRY(cli_run(c, &FP8D_OP(FP8D_OP_DESCRIBE, .limit = STORE_PAGE), 1, report));
  fp8d_status status = FP8D_OK;
  while (!status && json_object_get(*report, "next")) status = add_next_page(c, *report);
  if (status) json_decref(*report);
  return status;
}

fp8d_status cli_named_tensors(cli *c, size_t first, fp8d_list *list) {
  const size_t count = c->argument_count - first;
  fp8d_tensor *tensors = fp8_arena_alloc(&c->arena, count, sizeof *tensors);
  if (!tensors) return fp8_fail_memory(&c->error);
  for (size_t i = 0; i < count; i++)
    tensors[i] = store_resident(c->arguments[first + i], FP8D_PART_DATA);
  *list = (fp8d_list){tensors, count};
  return FP8D_OK;
}
