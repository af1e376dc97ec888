#include "models/build.h"

#include <stdlib.h>

#include "models/discover.h"
#include "models/like.h"
#include "models/shard.h"

/* The change time also shows an edit whose modification time was put back. */
static void print_identity(FILE *out, const char *directory, const char *name) {
  struct stat about = {0};
  stat(model_path_of(directory, name).text, &about);
  fprintf(out, "%s %lld %lld.%09ld %lld.%09ld\n", name, (long long)about.st_size,
          (long long)about.st_mtim.tv_sec, about.st_mtim.tv_nsec, (long long)about.st_ctim.tv_sec,
          about.st_ctim.tv_nsec);
}

static void print_files(FILE *out, const model_checkpoint *model) {
  print_identity(out, model->path, model->config_name);
  if (model->side_config) print_identity(out, model->path, MODEL_SIDE_CONFIG_NAME);
  if (model->index) print_identity(out, model->path, model->index_name);
  for (size_t i = 0; i < model->shard_count; i++)
    print_identity(out, model->path, model->shards[i].name);
}

/* Everything that the shards' bytes depend on, to free(); NULL if memory ran out. */
static char *fingerprint(const model_rewrite *plan) {
  const model_checkpoint *model = plan->model;
  char *text = NULL;
  size_t size;
  FILE *out = open_memstream(&text, &size);
  if (!out) return NULL;
  fprintf(out, "fp8 %s %s pow2=%d search=%d %s\n", FP8D_VERSION, plan->scheme_name ?: "dequantize",
          plan->pow2, plan->search, fp8d_dtype_name(plan->wide_dtype));
  print_files(out, model);
  if (plan->reference) print_files(out, &plan->reference->model);
  for (size_t i = 0; i < json_array_size(plan->extras.copied); i++)
    fprintf(out, "%s\n", json_string_value(json_array_get(plan->extras.copied, i)));
  for (const model_step *step = plan->steps; step < plan->steps + model->count; step++)
    fprintf(out, "%d%s%s", step->action, step->preset ? step->preset->name : "",
            step->pieces && step->pieces->output->has_unit_global ? "!" : "");
  if (!(ferror(out) | fclose(out))) return text;
  free(text);
  return NULL;
}

fp8d_status model_build_open(model_build *build, model_rewrite *plan, const char *out,
                             fp8d_error *error) {
  const model_checkpoint *model = plan->model;
  *build = (model_build){.plan = plan, .out = out};
  FP8_TRY(model_rewrite_require_work(plan, error));
  if (model->is_file) {
    build->work_bytes = model_shard_work(plan, model->shards);
    return FP8D_OK;
  }
  build->finished = calloc(model->shard_count + 1, sizeof(bool));
  build->fingerprint = fingerprint(plan);
  if (!build->finished || !build->fingerprint) return fp8_fail_memory(error);
  FP8_TRY(model_staging_open(&build->staging, out, model->path, build->fingerprint, error));
  build->staged = true;
  for (size_t i = 0; i < model->shard_count; i++) {
    const model_shard *shard = &model->shards[i];
    build->finished[i] =
        model_staging_recall(&build->staging, i, shard->name, plan->stats + shard->first,
                             shard->count * sizeof *plan->stats);
    build->resumed_shards += build->finished[i];
    if (!build->finished[i]) build->work_bytes += model_shard_work(plan, shard);
  }
  return FP8D_OK;
}

static fp8d_status write_text(const model_build *build, const char *name, const char *text,
                              fp8d_error *error) {
  if (!text) return FP8D_OK;
  return model_disk_write(model_path_of(build->staging.model.text, name).text, text, strlen(text),
                          error);
}

static fp8d_status write_files(model_build *build, pipeline_runner *pipeline, fp8d_error *error) {
  model_rewrite *plan = build->plan;
  const model_checkpoint *model = plan->model;
  for (size_t i = 0; i < model->shard_count; i++) {
    if (build->finished[i]) continue;
    const model_shard *shard = &model->shards[i];
    const model_path path = model_path_of(build->staging.model.text, shard->name);
    FP8_TRY(model_disk_make_parents(path.text, error));
    FP8_TRY(model_shard_write(plan, shard, path.text, pipeline, error));
    FP8_TRY(model_staging_record(&build->staging, i, shard->name, plan->stats + shard->first,
                                 shard->count * sizeof *plan->stats, error));
  }
  FP8_TRY(model_extras_copy(&plan->extras, model->path, build->staging.model.text, error));
  FP8_TRY(write_text(build, model->config_name, plan->config_text, error));
  FP8_TRY(write_text(build, MODEL_SIDE_CONFIG_NAME, plan->side_config_text, error));
  return write_text(build, model->index_name, plan->index_text, error);
}

static fp8d_status check_source(const model_build *build, fp8d_error *error) {
  char *now = fingerprint(build->plan);
  if (!now) return fp8_fail_memory(error);
  const bool same = strcmp(now, build->fingerprint) == 0;
  free(now);
  if (same) return FP8D_OK;
  return fp8_fail(error, FP8D_BAD_FILE, "%s changed while it was being read; run the command again",
                  build->plan->model->path);
}

fp8d_status model_build_write(model_build *build, pipeline_runner *pipeline, fp8d_error *error) {
  const model_checkpoint *model = build->plan->model;
  if (model->is_file)
    return model_shard_write(build->plan, model->shards, build->out, pipeline, error);
  fp8d_status status = write_files(build, pipeline, error);
  if (status == FP8D_OK) status = check_source(build, error);
  if (status == FP8D_OK || status == FP8D_BAD_FILE || status == FP8D_INVALID) return status;
  build->staged = false;
  if (model_staging_suspend(&build->staging) && error) {
    const size_t length = strlen(error->message);
    static const char advice[] = "; the same command resumes from the finished shards";
    if (length + sizeof advice <= sizeof error->message)
      memcpy(error->message + length, advice, sizeof advice);
  }
  return status;
}

fp8d_status model_build_publish(model_build *build, fp8d_error *error) {
  if (build->plan->model->is_file) return FP8D_OK;
  build->staged = false;
  return model_staging_publish(&build->staging, error);
}

void model_build_close(model_build *build) {
  if (build->staged) model_staging_discard(&build->staging);
  free(build->finished);
  free(build->fingerprint);
}
