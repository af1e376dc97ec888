#include "client/cli/values.h"

#include <sys/resource.h>

#include "models/disk.h"
#include "models/roles.h"

bool cli_is_model(const cli *c, const char *path) {
  if (model_disk_is_directory(path)) return true;
  struct stat about;
  file_reader *file;
  if (cli_has(c, "input-scaling") || stat(path, &about) != 0 || !S_ISREG(about.st_mode) ||
      file_open(path, &(file_open_options){.headers_only = true}, &file, NULL) != FP8D_OK)
    return false;
  const bool is_model = model_file_is_comfyui(file);
  file_close(file);
  return is_model;
}

/* Such as "org/model", where there is no directory "org". */
static bool is_hub_name(const char *path) {
  const char *slash = strchr(path, '/');
  if (!slash || strchr("/.~", *path) || !slash[1] || strchr(slash + 1, '/')) return false;
  char owner[128];
  snprintf(owner, sizeof owner, "%.*s", (int)(slash - path), path);
  return !model_disk_exists(owner);
}

fp8d_status cli_check_input_scaling(cli *c, size_t inputs) {
  for (size_t i = 0; i < inputs; i++)
    if (!model_disk_is_directory(c->arguments[i])) return FP8D_OK;
  if (!cli_has(c, "input-scaling")) return FP8D_OK;
  return cli_usage(c, "--input-scaling is for tensor files; a model's config gives its scaling");
}

fp8d_status cli_open_model(cli *c, const char *path, model_checkpoint *model) {
  struct rlimit files; /* every shard stays open, and some models have a thousand */
  if (getrlimit(RLIMIT_NOFILE, &files) == 0) {
    files.rlim_cur = files.rlim_max;
    setrlimit(RLIMIT_NOFILE, &files);
  }
  const fp8d_status status = model_open(model, path, &c->error);
  if (status != FP8D_NOT_FOUND || !is_hub_name(path)) return status;
  return fp8_fail(
      &c->error, status,
      "%s: no such file or directory; a model of the Hugging Face Hub must be downloaded first",
      path);
}

fp8d_status cli_open_values(cli *c, const char *path, cli_values *values) {
  *values = (cli_values){0};
  cli_input *in = &values->in;
  if (!cli_is_model(c, path)) return cli_open_input(c, path, in);
  const model_checkpoint *model = &values->model;
  FP8_TRY(cli_open_model(c, path, &values->model));
  FP8_TRY(model_roles_require_readable(model, &c->error));
  in->sources = fp8_arena_alloc(&c->arena, model->count, sizeof *in->sources);
  if (!in->sources) return fp8_fail_memory(&c->error);
  for (const model_member *m = model->tensors; m < model->tensors + model->count; m++)
    if (m->role != MODEL_ROLE_SCALE && m->role != MODEL_ROLE_AUXILIARY)
      in->sources[in->count++] = m->source;
  return FP8D_OK;
}

void cli_close_values(cli_values *values) {
  model_close(&values->model);
  file_close(values->in.file);
}
