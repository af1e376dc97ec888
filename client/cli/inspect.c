#include <inttypes.h>
#include <stdio.h>
#include <stdlib.h>

#include "client/cli/input.h"
#include "models/comfyui.h"
#include "models/open.h"
#include "models/pattern.h"

typedef struct row {
  const file_entry *entry;
  /* NULL unless it holds codes. A fault is shown: this is where one looks for it. */
  const char *scaling;
} row;

typedef struct listing {
  const char *kind;
  json_t *metadata; /* an object of strings */
  row *rows;
  size_t count;
} listing;

static int by_name(const void *a, const void *b) {
  return strverscmp(((const row *)a)->entry->name, ((const row *)b)->entry->name);
}

static json_t *row_json(const row *r) {
  const file_entry *entry = r->entry;
  json_t *shape = json_array();
  for (int i = 0; i < entry->rank; i++) json_array_append_new(shape, json_integer(entry->shape[i]));
  return json_pack("{ss so sI ss*}", "dtype", entry->type->name, "shape", shape, "bytes",
                   (json_int_t)entry->bytes, "scaling", r->scaling);
}

static fp8d_status print_rows(cli *c, const listing *all) {
  bool has_fp8 = false;
  for (size_t i = 0; i < all->count; i++) has_fp8 |= all->rows[i].scaling != NULL;
  cli_table table = {.align = "lllrl"};
  cli_headings(&table, has_fp8 ? "tensor|dtype|shape|size|scaling" : "tensor|dtype|shape|size|");
  for (const row *r = all->rows; r < all->rows + all->count; r++) {
    cli_cell(&table, "%s", r->entry->name);
    cli_cell(&table, "%s", r->entry->type->name);
    cli_cell(&table, "%s", file_entry_shape(r->entry).text);
    cli_cell(&table, "%s", cli_size(r->entry->bytes).text);
    cli_cell(&table, "%s", r->scaling ? r->scaling : "");
  }
  return cli_print_table(c, &table);
}

static fp8d_status print_listing(cli *c, const listing *all) {
  qsort(all->rows, all->count, sizeof *all->rows, by_name);
  int64_t elements = 0;
  int64_t bytes = 0;
  for (size_t i = 0; i < all->count; i++) {
    elements += all->rows[i].entry->elements;
    bytes += all->rows[i].entry->bytes;
  }
  if (c->json) {
    json_t *tensors = json_object();
    for (const row *r = all->rows; r < all->rows + all->count; r++)
      file_name_set(tensors, r->entry->name, row_json(r));
    return cli_print_json(c, json_pack("{ss sI sI sO so}", "kind", all->kind, "elements",
                                       (json_int_t)elements, "bytes", (json_int_t)bytes, "metadata",
                                       all->metadata, "tensors", tensors));
  }
  printf("%s: %s, %zu tensor%s, %" PRId64 " element%s, %s\n", cli_safe(c->arguments[0]).text,
         all->kind, all->count, cli_plural((int64_t)all->count), elements, cli_plural(elements),
         cli_size(bytes).text);
  const char *key;
  json_t *value;
  json_object_foreach(all->metadata, key, value) {
    printf("  %s = %s\n", cli_safe(key).text, cli_safe(json_string_value(value)).text);
  }
  if (all->count == 0) return FP8D_OK;
  putchar('\n');
  return print_rows(c, all);
}

static bool is_nv_scale(const file_reader *file, const file_entry *entry, fp8_arena *arena) {
  if (!model_ends_with(entry->name, FILE_SCALE_SUFFIX)) return false;
  const char *name =
      file_join(arena, entry->name, strlen(entry->name) - strlen(FILE_SCALE_SUFFIX), "");
  const file_entry *codes = name ? file_find(file, name) : NULL;
  return codes && fp8_is_fp4(codes->dtype);
}

static const char *scaling_in_file(cli *c, const file_reader *file, const file_entry *entry) {
  if (!fp8_is_format(entry->dtype) || is_nv_scale(file, entry, &c->arena)) return NULL;
  file_tensor source = file_tensor_in(file, entry);
  if (!source.scale) return "missing";
  const char *name;
  return file_tensor_find_tile(&source, cli_input_options(c).scaling, &name, NULL) == FP8D_OK
             ? name
             : "unknown";
}

static fp8d_status list_file(cli *c, const file_reader *file) {
  const listing all = {file->is_npy ? "npy" : "safetensors", file->metadata,
                       fp8_arena_alloc(&c->arena, file->count, sizeof(row)), file->count};
  if (!all.rows) return fp8_fail_memory(&c->error);
  for (size_t i = 0; i < file->count; i++)
    all.rows[i] = (row){&file->entries[i], scaling_in_file(c, file, &file->entries[i])};
  return print_listing(c, &all);
}

static const char *scaling_in_model(model_checkpoint *model, const model_member *member) {
  if (member->role != MODEL_ROLE_CODES) return NULL;
  if (member->fault) return member->source.scale ? "unknown" : "missing";
  const fp8d_tile tile = member->source.scheme.tile;
  const char *name = fp8_scheme_scaling(&member->source.scheme);
  return name ? name : model_text(model, "%" PRId64 "x%" PRId64, tile.rows, tile.cols);
}

static fp8d_status list_model(cli *c, model_checkpoint *model) {
  FP8_TRY(model_require_whole(model, &c->error));
  listing all = {"model", NULL, fp8_arena_alloc(&c->arena, model->count, sizeof(row)),
                 model->count};
  if (!all.rows) return fp8_fail_memory(&c->error);
  for (size_t i = 0; i < model->count; i++) {
    const model_member *member = &model->tensors[i];
    file_entry *entry = fp8_arena_copy(&c->arena, member->source.data, 1, sizeof *entry);
    if (!entry) return fp8_fail_memory(&c->error);
    if (member->packed) entry->name = member->packed->name;
    all.rows[i] = (row){entry, scaling_in_model(model, member)};
  }
  all.metadata = json_pack("{so so so}", "model_type", cli_json_text(model->model_type),
                           "quant_method", cli_json_text(model->layout.method_name), "shards",
                           json_sprintf("%zu", model->shard_count));
  const fp8d_status status = all.metadata ? print_listing(c, &all) : fp8_fail_memory(&c->error);
  json_decref(all.metadata);
  return status;
}

/* Only as a model does a ComfyUI file show which of its bytes are FP4. */
static bool holds_packed_fp4(const char *path, const file_reader *file, model_checkpoint *model) {
  if (!model_file_is_comfyui(file) || model_open(model, path, NULL) != FP8D_OK) return false;
  for (size_t i = 0; i < model->count; i++)
    if (model->tensors[i].packed) return true;
  return false;
}

static fp8d_status run(cli *c) {
  FP8_TRY(cli_check_input_scaling(c, 1));
  const char *path = c->arguments[0];
  model_input opened = {0};
  const file_open_options options = {cli_input_options(c).npy_format, .headers_only = true};
  const bool is_model = model_is_directory_or_id(path);
  fp8d_status status = is_model ? cli_open_model(c, path, &opened.model)
                                : file_open(path, &options, &opened.file, &c->error);
  if (status == FP8D_OK)
    status = is_model || holds_packed_fp4(path, opened.file, &opened.model)
                 ? list_model(c, &opened.model)
                 : list_file(c, opened.file);
  model_input_close(&opened);
  return status;
}

CLI_COMMAND(inspect, .name = "inspect", .arguments = "IN", .section = CLI_FILES, .run = run,
            .summary = "List a file's tensors and metadata",
            .description = "It reads only the header, and checks it against the file's size. IN "
                           "may also be a model directory.",
            .shared = CLI_READS_FP8 | CLI_JSON,
            .examples = CLI_EXAMPLES({"fp8 inspect fp8.safetensors",
                                      "Names, dtypes, shapes, sizes and scalings"}));
