#include <inttypes.h>
#include <stdio.h>

#include "client/cli/sources.h"

/* NULL unless the tensor is FP8. A fault is shown, not refused: this is where one looks for it. */
static const char *scaling_text(cli *c, const fp8_file *file, const fp8_entry *entry) {
  if (!fp8_is_fp8(entry->dtype)) return NULL;
  fp8_source source = {entry, cli_find_scale(file, entry)};
  if (!source.scale) return "missing";
  const char *name;
  return cli_find_scaling(c, file, &source, &name) == FP8D_OK ? name : "unknown";
}

static json_t *entry_json(cli *c, const fp8_file *file, const fp8_entry *entry) {
  json_t *shape = json_array();
  for (int i = 0; i < entry->rank; i++) json_array_append_new(shape, json_integer(entry->shape[i]));
  return json_pack("{ss so sI ss*}", "dtype", fp8_type_text(entry->type), "shape", shape, "bytes",
                   (json_int_t)entry->bytes, "scaling", scaling_text(c, file, entry));
}

static fp8d_status print_tensors(cli *c, const fp8_file *file) {
  bool has_fp8 = false;
  for (size_t i = 0; i < file->count; i++) has_fp8 |= fp8_is_fp8(file->entries[i].dtype);
  cli_table table = {.align = "lllrl"};
  cli_headings(&table, has_fp8 ? "tensor|dtype|shape|size|scaling" : "tensor|dtype|shape|size|");
  for (size_t i = 0; i < file->count; i++) {
    const fp8_entry *entry = file->by_name[i];
    const char *scaling = scaling_text(c, file, entry);
    cli_cell(&table, "%s", entry->name);
    cli_cell(&table, "%s", fp8_type_text(entry->type));
    cli_cell(&table, "%s", fp8_entry_shape(entry).text);
    cli_cell(&table, "%s", cli_size(entry->bytes).text);
    cli_cell(&table, "%s", scaling ? scaling : "");
  }
  return cli_print_table(c, &table);
}

static fp8d_status describe(cli *c, const fp8_file *file) {
  const char *kind = file->is_npy ? "npy" : "safetensors";
  int64_t elements = 0;
  int64_t bytes = 0;
  for (size_t i = 0; i < file->count; i++) {
    elements += file->entries[i].elements;
    bytes += file->entries[i].bytes;
  }
  if (c->json) {
    json_t *tensors = json_object();
    for (size_t i = 0; i < file->count; i++)
      fp8_name_set(tensors, file->by_name[i]->name, entry_json(c, file, file->by_name[i]));
    return cli_print_json(c, json_pack("{ss sI sI sO so}", "kind", kind, "elements",
                                       (json_int_t)elements, "bytes", (json_int_t)bytes, "metadata",
                                       file->metadata, "tensors", tensors));
  }
  printf("%s: %s, %zu tensor%s, %" PRId64 " element%s, %s\n", cli_safe(file->path).text, kind,
         file->count, cli_plural((int64_t)file->count), elements, cli_plural(elements),
         cli_size(bytes).text);
  const char *key;
  json_t *value;
  json_object_foreach(file->metadata, key, value) {
    printf("  %s = %s\n", cli_safe(key).text, cli_safe(json_string_value(value)).text);
  }
  if (file->count == 0) return FP8D_OK;
  putchar('\n');
  return print_tensors(c, file);
}

static fp8d_status run(cli *c) {
  fp8_file *file;
  FP8_TRY(cli_open_file(c, c->arguments[0], true, &file));
  const fp8d_status status = describe(c, file);
  fp8_file_close(file);
  return status;
}

CLI_COMMAND(inspect, .name = "inspect", .arguments = "IN", .section = CLI_FILES, .run = run,
            .summary = "List a file's tensors and metadata",
            .description = "It reads only the header, and checks it against the file's size.",
            .shared = CLI_READS_FP8 | CLI_JSON,
            .examples = CLI_EXAMPLES({"fp8 inspect fp8.safetensors",
                                      "Names, dtypes, shapes, sizes and scalings"}));
