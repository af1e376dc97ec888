#include "models/shard.h"

#include <stdlib.h>

/* A writer with all tensors added, and a job for each one that is not dropped. */
typedef struct draft {
  file_writer *writer;
  json_t *metadata;
  pipeline_job *jobs;
  size_t count;
} draft;

static void free_draft(draft *d) {
  file_writer_close(d->writer);
  json_decref(d->metadata);
  free(d->jobs);
}

static fp8d_status add_quantized(const model_rewrite *plan, file_writer *writer, pipeline_job *job,
                                 fp8d_error *error) {
  const fp8_scheme *scheme = &plan->scheme;
  const char *suffix = plan->preset->scale_suffix;
  const file_entry *x = job->x.data;
  job->kind = PIPELINE_JOB_QUANTIZE;
  job->out.scheme = *scheme;
  job->require_finite = true;
  FP8_TRY(file_writer_add_like(writer, x, scheme->format, &job->out.data, error));
  /* Loaders want mx scales as plain bytes, and a single scale to have the shape [1]. */
  const fp8d_dtype stored = fp8_scheme_is_mx(scheme) ? FP8D_U8 : scheme->scale_dtype;
  if (!fp8_tile_is_tensor(scheme->tile))
    return file_writer_add_scales(writer, x, suffix, scheme->tile, stored, &job->out.scale, error);
  const char *name = model_text(plan->model, "%s%s", x->name, suffix);
  if (!name) return fp8_fail_memory(error);
  return file_writer_add(writer, name, fp8_dtype_info_of(stored), 1, (const int64_t[]){1},
                         &job->out.scale, error);
}

static fp8d_status add_tensor(const model_rewrite *plan, size_t index, draft *d,
                              fp8d_error *error) {
  const model_member *member = &plan->model->tensors[index];
  const model_action action = plan->steps[index].action;
  if (action == MODEL_ACTION_DROP) return FP8D_OK;
  pipeline_job *job = &d->jobs[d->count++];
  *job = (pipeline_job){.kind = PIPELINE_JOB_COPY, .x = member->source, .factor = 1};
  if (action == MODEL_ACTION_QUANTIZE) return add_quantized(plan, d->writer, job, error);
  if (action == MODEL_ACTION_WIDEN) {
    job->kind = PIPELINE_JOB_DEQUANTIZE;
    job->require_finite = plan->preset != NULL;
    return file_writer_add_like(d->writer, job->x.data, plan->wide_dtype, &job->out.data, error);
  }
  if (plan->preset && model_member_must_be_finite(member)) {
    job->kind = PIPELINE_JOB_SCALE; /* by 1: a copy that notices Inf and NaN */
    job->require_finite = true;
  }
  return file_writer_add_like(d->writer, job->x.data, FP8D_DTYPE_UNSET, &job->out.data, error);
}

/* What the source says about its own quantization is no longer true. */
static json_t *kept_metadata(const file_reader *file) {
  json_t *metadata = json_copy(file->metadata), *value;
  const char *key;
  json_object_foreach(file->metadata, key, value) {
    if (strncmp(key, "fp8d.", 5) == 0 || strcmp(key, "_quantization_metadata") == 0)
      json_object_del(metadata, key);
  }
  return metadata;
}

static fp8d_status make_draft(const model_rewrite *plan, const model_shard *shard, const char *path,
                              draft *d, fp8d_error *error) {
  *d = (draft){.metadata = kept_metadata(shard->file),
               .jobs = calloc(shard->count + 1, sizeof *d->jobs)};
  if (!d->metadata || !d->jobs) return fp8_fail_memory(error);
  FP8_TRY(file_writer_new(path, &d->writer, error));
  for (size_t i = 0; i < shard->count; i++) FP8_TRY(add_tensor(plan, shard->first + i, d, error));
  return FP8D_OK;
}

static fp8d_status list_entry(const file_entry *entry, json_t *file, json_t *weight_map,
                              int64_t *bytes, fp8d_error *error) {
  if (!entry) return FP8D_OK;
  if (file_name_get(weight_map, entry->name))
    return fp8_fail(error, FP8D_INVALID, "two tensors would be named '%s'", entry->name);
  *bytes += entry->bytes;
  return file_name_set(weight_map, entry->name, json_incref(file)) ? fp8_fail_memory(error)
                                                                   : FP8D_OK;
}

fp8d_status model_shard_measure(model_rewrite *plan, const model_shard *shard, json_t *weight_map,
                                int64_t *tensor_bytes, fp8d_error *error) {
  draft d;
  int64_t bytes = 0;
  json_t *file = file_name_json(shard->name);
  fp8d_status status = make_draft(plan, shard, "shard", &d, error);
  for (size_t i = 0; i < 2 * d.count && status == FP8D_OK; i++)
    status = list_entry(i % 2 ? d.jobs[i / 2].out.scale : d.jobs[i / 2].out.data, file, weight_map,
                        tensor_bytes, error);
  if (status == FP8D_OK) status = file_writer_measure(d.writer, d.metadata, &bytes, error);
  plan->output_bytes += bytes;
  json_decref(file);
  free_draft(&d);
  return status;
}

int64_t model_shard_work(const model_rewrite *plan, const model_shard *shard) {
  int64_t bytes = 0;
  for (size_t i = shard->first; i < shard->first + shard->count; i++) {
    const int passes = plan->steps[i].next_shared ? 2 : plan->steps[i].action != MODEL_ACTION_DROP;
    bytes += passes * plan->model->tensors[i].source.data->bytes;
  }
  return bytes;
}

/* Lists the weights, of any shard, whose amax this shard needs and that have not been measured. */
static size_t list_unmeasured(model_rewrite *plan, const model_shard *shard, model_step **steps) {
  size_t count = 0;
  for (size_t i = shard->first; i < shard->first + shard->count; i++) {
    for (model_step *step = &plan->steps[i]; step->next_shared && !step->measured;
         step = step->next_shared) {
      step->measured = true;
      steps[count++] = step;
    }
  }
  return count;
}

static fp8d_status measure_shared(model_rewrite *plan, const model_shard *shard,
                                  pipeline_runner *pipeline, fp8d_error *error) {
  model_step **steps = calloc(plan->model->count + 1, sizeof(model_step *));
  const size_t count = steps ? list_unmeasured(plan, shard, steps) : 0;
  pipeline_job *jobs = calloc(count + 1, sizeof *jobs);
  for (size_t i = 0; jobs && i < count; i++)
    jobs[i] = (pipeline_job){.kind = PIPELINE_JOB_AMAX,
                             .x = plan->model->tensors[steps[i] - plan->steps].source,
                             .require_finite = true};
  const fp8d_status status =
      steps && jobs ? pipeline_run(pipeline, jobs, count, error) : fp8_fail_memory(error);
  for (size_t i = 0; status == FP8D_OK && i < count; i++) steps[i]->amax = jobs[i].amax;
  free(jobs);
  free(steps);
  return status;
}

static float shared_amax(const model_step *first) {
  float amax = first->amax;
  for (const model_step *step = first->next_shared; step && step != first; step = step->next_shared)
    if (step->amax > amax) amax = step->amax;
  return amax;
}

static fp8d_stats figures_of(const pipeline_job *job) {
  if (job->kind == PIPELINE_JOB_QUANTIZE) return job->stats;
  return (fp8d_stats){.clipped = (double)job->overflowed, .nonfinite = job->nonfinite};
}

static fp8d_status run_draft(model_rewrite *plan, const model_shard *shard, draft *d,
                             pipeline_runner *pipeline, fp8d_error *error) {
  const size_t end = shard->first + shard->count;
  FP8_TRY(file_writer_protect(d->writer, shard->file, error));
  FP8_TRY(file_writer_begin(d->writer, d->metadata, error));
  FP8_TRY(measure_shared(plan, shard, pipeline, error));
  for (size_t i = shard->first, job = 0; i < end; i++)
    if (plan->steps[i].action != MODEL_ACTION_DROP)
      d->jobs[job++].given_amax = shared_amax(&plan->steps[i]);
  FP8_TRY(pipeline_run(pipeline, d->jobs, d->count, error));
  for (size_t i = shard->first, job = 0; i < end; i++)
    if (plan->steps[i].action != MODEL_ACTION_DROP) plan->stats[i] = figures_of(&d->jobs[job++]);
  return file_writer_commit(d->writer, error);
}

fp8d_status model_shard_write(model_rewrite *plan, const model_shard *shard, const char *path,
                              pipeline_runner *pipeline, fp8d_error *error) {
  draft d;
  fp8d_status status = make_draft(plan, shard, path, &d, error);
  if (status == FP8D_OK) status = run_draft(plan, shard, &d, pipeline, error);
  free_draft(&d);
  return status;
}
