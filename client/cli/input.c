#include "client/cli/input.h"

#include <sys/resource.h>

#include "models/open.h"

model_input_options cli_input_options(const cli *c) {
  return (model_input_options){.npy_format = cli_dtype(c, "input-format", FP8D_DTYPE_UNSET),
                               .scaling = cli_text(c, "input-scaling", NULL)};
}

fp8d_status cli_check_input_scaling(cli *c, size_t inputs) {
  for (size_t i = 0; i < inputs; i++)
    if (!model_is_directory_or_id(c->arguments[i])) return FP8D_OK;
  if (!cli_has(c, "input-scaling")) return FP8D_OK;
  return cli_usage(c, "--input-scaling is for tensor files; a model's config gives its scaling");
}

/* Every shard of a model stays open, and some models have a thousand. */
static void allow_many_files(void) {
  struct rlimit files;
  if (getrlimit(RLIMIT_NOFILE, &files) != 0) return;
  files.rlim_cur = files.rlim_max;
  setrlimit(RLIMIT_NOFILE, &files);
}

fp8d_status cli_open_input(cli *c, const char *path, model_input *input) {
  const model_input_options options = cli_input_options(c);
  allow_many_files();
  return model_input_open(input, path, &options, &c->error);
}

fp8d_status cli_open_model(cli *c, const char *path, model_checkpoint *model) {
  allow_many_files();
  return model_open(model, path, &c->error);
}

void cli_warn_of_f64(const model_input *input, const char *action) {
  const char *first = NULL;
  int64_t count = 0;
  for (const file_tensor *x = input->tensors; x < input->tensors + input->count; x++)
    if (x->data->dtype == FP8D_F64 && count++ == 0) first = x->data->name;
  if (count)
    cli_warn("%lld f64 tensor%s %s, first '%s': only f32, f16 and bf16 count as floats",
             (long long)count, cli_plural(count), action, first);
}
