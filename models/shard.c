#include "models/shard.h"

#include <stdlib.h>

#include "core/fp4.h"
#include "models/comfyui.h"

/* A writer with all tensors added, and a job for each of the shard's pieces. */
typedef struct draft {
  file_writer *writer;
  json_t *metadata;
  model_piece **pieces;
  pipeline_job *jobs;
  size_t count;
  fp8_arena views;
} draft;

static void free_draft(draft *d) {
  file_writer_close(d->writer);
  json_decref(d->metadata);
  free((void *)d->pieces);
  free(d->jobs);
  fp8_arena_free(&d->views);
}

/* Writes the shard's pieces to `pieces` unless that is NULL, and counts them. */
static size_t list_pieces(const model_rewrite *plan, const model_shard *shard,
                          model_piece **pieces) {
  size_t count = 0;
  for (size_t i = shard->first; i < shard->first + shard->count; i++)
    for (model_piece *piece = plan->steps[i].pieces; piece; piece = piece->next, count++)
      if (pieces) pieces[count] = piece;
  return count;
}

static const file_entry *stored_data(const model_output *output) {
  return output->packed.type ? &output->packed : &output->data;
}

static fp8d_status add_output(file_writer *writer, model_output *output, fp8d_error *error) {
  file_tensor *written = &output->written;
  *written = (file_tensor){.scheme = output->scheme, .global_divides = output->global_divides};
  FP8_TRY(
      file_writer_add_like(writer, stored_data(output), FP8D_DTYPE_UNSET, &written->data, error));
  if (output->global.type)
    FP8_TRY(
        file_writer_add_like(writer, &output->global, FP8D_DTYPE_UNSET, &written->global, error));
  if (output->scale_is_elsewhere) written->scale = &output->scale;
  if (!output->scale.type || output->scale_is_elsewhere) return FP8D_OK;
  return file_writer_add_like(writer, &output->scale, FP8D_DTYPE_UNSET, &written->scale, error);
}

/* What the source says about its own quantization is no longer true. */
static json_t *new_metadata(const model_rewrite *plan, const file_reader *file) {
  json_t *metadata = json_copy(file->metadata), *value;
  const char *key;
  json_object_foreach(file->metadata, key, value) {
    if (strncmp(key, "fp8d.", 5) == 0 || strcmp(key, MODEL_COMFYUI_KEY) == 0)
      json_object_del(metadata, key);
  }
  if (!plan->scheme_name ||
      json_object_update_new(metadata, json_pack("{ss ss}", "fp8d.producer", "fp8d " FP8D_VERSION,
                                                 "fp8d.scheme", plan->scheme_name)) == 0)
    return metadata;
  json_decref(metadata);
  return NULL;
}

static fp8d_status make_draft(const model_rewrite *plan, const model_shard *shard, const char *path,
                              draft *d, fp8d_error *error) {
  const size_t count = list_pieces(plan, shard, NULL);
  *d = (draft){.metadata = new_metadata(plan, shard->file),
               .pieces = (model_piece **)calloc(count + 1, sizeof(model_piece *)),
               .jobs = calloc(count + 1, sizeof *d->jobs)};
  if (!d->metadata || !d->pieces || !d->jobs) return fp8_fail_memory(error);
  d->count = list_pieces(plan, shard, d->pieces);
  FP8_TRY(file_writer_new(path, &d->writer, error));
  for (size_t i = 0; i < d->count; i++)
    if (d->pieces[i]->is_first) FP8_TRY(add_output(d->writer, d->pieces[i]->output, error));
  return FP8D_OK;
}

static fp8d_status list_entry(const file_entry *entry, json_t *file, json_t *weight_map,
                              int64_t *bytes, fp8d_error *error) {
  if (file_name_get(weight_map, entry->name))
    return fp8_fail(error, FP8D_INVALID, "two tensors would be named '%s'", entry->name);
  *bytes += entry->bytes;
  return file_name_set(weight_map, entry->name, json_incref(file)) ? fp8_fail_memory(error)
                                                                   : FP8D_OK;
}

static fp8d_status list_outputs(const draft *d, json_t *file, json_t *weight_map, int64_t *bytes,
                                fp8d_error *error) {
  for (size_t i = 0; i < d->count; i++) {
    const model_output *output = d->pieces[i]->output;
    if (!d->pieces[i]->is_first) continue;
    FP8_TRY(list_entry(stored_data(output), file, weight_map, bytes, error));
    if (output->global.type) FP8_TRY(list_entry(&output->global, file, weight_map, bytes, error));
    if (output->scale.type && !output->scale_is_elsewhere)
      FP8_TRY(list_entry(&output->scale, file, weight_map, bytes, error));
  }
  return FP8D_OK;
}

fp8d_status model_shard_measure(model_rewrite *plan, const model_shard *shard, json_t *weight_map,
                                int64_t *tensor_bytes, fp8d_error *error) {
  draft d;
  int64_t bytes = 0;
  json_t *file = file_name_json(shard->name);
  fp8d_status status = make_draft(plan, shard, "shard", &d, error);
  if (status == FP8D_OK) status = list_outputs(&d, file, weight_map, tensor_bytes, error);
  if (status == FP8D_OK) status = file_writer_measure(d.writer, d.metadata, &bytes, error);
  plan->output_bytes += bytes;
  json_decref(file);
  free_draft(&d);
  return status;
}

int64_t model_shard_work(const model_rewrite *plan, const model_shard *shard) {
  int64_t bytes = 0;
  for (size_t i = shard->first; i < shard->first + shard->count; i++)
    for (const model_piece *piece = plan->steps[i].pieces; piece; piece = piece->next)
      bytes += (piece->next_shared ? 2 : 1) * piece->source.data->bytes;
  return bytes;
}

/* Finds the amax of each piece that shares a scale with one of the draft, in any shard. */
static fp8d_status measure_shared(const draft *d, pipeline_runner *pipeline, fp8d_error *error) {
  model_piece *unmeasured = NULL, **end = &unmeasured;
  size_t count = 0;
  for (size_t i = 0; i < d->count; i++) {
    for (model_piece *p = d->pieces[i]; p->next_shared && !p->is_measured; p = p->next_shared) {
      p->is_measured = true;
      *end = p;
      end = &p->next_unmeasured;
      count++;
    }
  }
  pipeline_job *jobs = calloc(count + 1, sizeof *jobs), *job = jobs;
  if (!jobs) return fp8_fail_memory(error);
  for (const model_piece *p = unmeasured; p; p = p->next_unmeasured)
    *job++ = (pipeline_job){.kind = PIPELINE_JOB_AMAX, .x = p->source, .require_finite = true};
  const fp8d_status status = pipeline_run(pipeline, jobs, count, error);
  job = jobs;
  for (model_piece *p = unmeasured; p; p = p->next_unmeasured) p->amax = job++->amax;
  free(jobs);
  return status;
}

static float shared_amax(const model_piece *first) {
  float amax = first->amax;
  for (const model_piece *p = first->next_shared; p && p != first; p = p->next_shared)
    if (p->amax > amax) amax = p->amax;
  return amax;
}

/* The writer must have begun, so that its entries know their places. */
static fp8d_status make_job(const model_rewrite *plan, const model_piece *piece, fp8_arena *views,
                            pipeline_job *job, fp8d_error *error) {
  const model_output *output = piece->output;
  const bool converts = plan->scheme_name != NULL;
  *job = (pipeline_job){.kind = PIPELINE_JOB_COPY, .x = piece->source, .factor = 1};
  if (output->scale.type) {
    job->kind = PIPELINE_JOB_QUANTIZE;
    job->given_amax =
        output->has_unit_global ? fp8_nv_maximum(output->scheme.search) : shared_amax(piece);
  } else if (piece->source.scale) {
    job->kind = PIPELINE_JOB_DEQUANTIZE;
  } else if (piece->source.data->type != output->data.type ||
             (converts && !piece->is_foreign &&
              model_member_must_be_finite(&plan->model->tensors[piece->member]))) {
    job->kind = PIPELINE_JOB_SCALE; /* by 1: a copy that notices Inf and NaN */
  }
  job->require_finite = converts && job->kind != PIPELINE_JOB_COPY;
  file_tensor written = output->written;
  if (output->packed.type)
    written.data = file_entry_unpacked(written.data, output->data.name,
                                       output->packed.rank - output->data.rank + 1, views);
  if (!written.data) return fp8_fail_memory(error);
  return file_tensor_slice(&written, piece->to, views, &job->out, error);
}

/* The figures of a joined stack are those of the tensor that owns it. */
static void add_figures(model_rewrite *plan, const model_piece *piece, const pipeline_job *job) {
  const fp8d_stats widened = {.clipped = (double)job->overflowed, .nonfinite = job->nonfinite};
  fp8_stats_add(&plan->stats[piece->output->owner],
                job->kind == PIPELINE_JOB_QUANTIZE ? &job->stats : &widened);
}

static fp8d_status run_draft(model_rewrite *plan, const model_shard *shard, draft *d,
                             pipeline_runner *pipeline, fp8d_error *error) {
  FP8_TRY(file_writer_protect(d->writer, shard->file, error));
  FP8_TRY(file_writer_begin(d->writer, d->metadata, error));
  FP8_TRY(measure_shared(d, pipeline, error));
  for (size_t i = 0; i < d->count; i++)
    FP8_TRY(make_job(plan, d->pieces[i], &d->views, &d->jobs[i], error));
  FP8_TRY(pipeline_run(pipeline, d->jobs, d->count, error));
  for (size_t i = 0; i < d->count; i++) add_figures(plan, d->pieces[i], &d->jobs[i]);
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
