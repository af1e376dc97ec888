#include "client/cli/sources.h"

fp8d_status cli_open_file(cli *c, const char *path, bool headers_only, file_reader **file) {
  const file_open_options options = {.npy_format = cli_dtype(c, "input-format", FP8D_DTYPE_UNSET),
                                     .headers_only = headers_only};
  return file_open(path, &options, file, &c->error);
}

const file_entry *cli_find_scale(const file_reader *file, const file_entry *data) {
  if (!fp8_is_fp8(data->dtype)) return NULL;
  const file_entry *scale = file_find_suffixed(file, data->name, FILE_SCALE_SUFFIX);
  if (!scale) scale = file_find_suffixed(file, data->name, "_scale");
  return scale && !fp8_is_fp8(scale->dtype) ? scale : NULL;
}

static fp8d_status take_named_scaling(const char *name, pipeline_source *source,
                                      fp8d_error *error) {
  fp8d_tile tile;
  FP8_TRY(fp8d_scaling_from_name(name, &tile, NULL, error));
  return pipeline_source_set_tile(source, tile, error);
}

static fp8d_status infer_scaling(pipeline_source *source, const char **name, fp8d_error *error) {
  if ((*name = pipeline_source_infer_tile(source, PIPELINE_INFER_USUAL))) return FP8D_OK;
  if (pipeline_source_is_ambiguous(source))
    return fp8_fail(error, FP8D_BAD_FILE,
                    "its scale has shape %s, which could be by row or by column: say which with "
                    "--input-scaling",
                    file_entry_shape(source->scale).text);
  return fp8_fail(error, FP8D_BAD_FILE, "its scale has shape %s, which fits no scaling of %s",
                  file_entry_shape(source->scale).text, file_entry_shape(source->data).text);
}

fp8d_status cli_find_scaling(cli *c, const file_reader *file, pipeline_source *source,
                             const char **name) {
  *name = cli_text(c, "input-scaling", file_meta(file, CLI_SCALING_KEY));
  const fp8d_status status =
      *name ? take_named_scaling(*name, source, &c->error) : infer_scaling(source, name, &c->error);
  if (status != FP8D_OK) fp8_error_prefix(&c->error, "%s: %s", file->path, source->data->name);
  return status;
}

fp8d_status cli_open_input(cli *c, const char *path, cli_input *input) {
  *input = (cli_input){0};
  FP8_TRY(cli_open_file(c, path, false, &input->file));
  const file_reader *file = input->file;
  bool *is_scale = fp8_arena_alloc(&c->arena, file->count, sizeof *is_scale);
  input->sources = fp8_arena_alloc(&c->arena, file->count, sizeof *input->sources);
  if (!is_scale || !input->sources) return fp8_fail_memory(&c->error);
  memset(is_scale, 0, file->count * sizeof *is_scale);
  for (size_t i = 0; i < file->count; i++) {
    const file_entry *scale = cli_find_scale(file, &file->entries[i]);
    if (scale) is_scale[scale - file->entries] = true;
  }
  for (size_t i = 0; i < file->count; i++) {
    if (is_scale[i]) continue;
    pipeline_source *source = &input->sources[input->count++];
    *source = (pipeline_source){&file->entries[i], cli_find_scale(file, &file->entries[i])};
    const char *scaling;
    if (source->scale) FP8_TRY(cli_find_scaling(c, file, source, &scaling));
  }
  return FP8D_OK;
}

const char *cli_dtype_key(cli *c, const file_entry *entry) {
  char *key = fp8_arena_alloc(&c->arena, sizeof CLI_DTYPE_KEY + strlen(entry->name) + 1, 1);
  if (key) stpcpy(stpcpy(key, CLI_DTYPE_KEY "."), entry->name);
  return key;
}

fp8d_dtype cli_original_dtype(cli *c, const file_reader *file, const file_entry *entry) {
  const char *key = cli_dtype_key(c, entry);
  const char *name = key ? file_meta(file, key) : NULL;
  if (!name) name = file_meta(file, CLI_DTYPE_KEY);
  const fp8d_dtype dtype = name ? fp8d_dtype_from_name(name) : FP8D_DTYPE_UNSET;
  return fp8_is_float(dtype) ? dtype : FP8D_DTYPE_UNSET;
}

void cli_warn_of_f64(const cli_input *input, const char *action) {
  const char *first = NULL;
  int64_t count = 0;
  for (const pipeline_source *source = input->sources; source < input->sources + input->count;
       source++)
    if (source->data->dtype == FP8D_F64 && count++ == 0) first = source->data->name;
  if (count)
    cli_warn("%lld f64 tensor%s %s, first '%s': only f32, f16 and bf16 count as floats",
             (long long)count, cli_plural(count), action, first);
}

fp8d_status cli_refuse_plain_npy(cli *c, const file_reader *file, const char *wanted) {
  if (!file->is_npy) return FP8D_OK;
  const file_entry *entry = file->entries;
  const char *advice = "";
  if (entry->dtype == FP8D_U8) advice = ": if it holds FP8 codes, pass --input-format";
  if (entry->dtype == FP8D_F64) advice = ": save it as float32";
  return fp8_fail(&c->error, FP8D_INVALID, "%s: its dtype is %s, not %s%s", file->path,
                  file_type_text(entry->type), wanted, advice);
}
