#include "models/file_rewrite.h"

#include <math.h>
#include <stdlib.h>

#include "core/updates.h"
#include "models/comfyui.h"
#include "models/disk.h"
#include "models/pattern.h"

static bool is_about_quantization(const char *key) {
  return strcmp(key, FILE_VERSION_KEY) == 0 || strcmp(key, MODEL_COMFYUI_KEY) == 0 ||
         strcmp(key, FILE_SCALING_KEY) == 0 || strcmp(key, FILE_DTYPE_KEY) == 0 ||
         strncmp(key, FILE_DTYPE_KEY ".", sizeof FILE_DTYPE_KEY) == 0;
}

fp8d_status model_file_open(model_file_rewrite *r, const char *in, const char *out,
                            const model_input_options *options, fp8d_error *error) {
  *r = (model_file_rewrite){0};
  if (model_disk_is_directory(in))
    return fp8_fail(
        error, FP8D_INVALID,
        "%s: it is a directory: name a file in it, or quantize a whole model with 'fp8 convert'",
        in);
  FP8_TRY(file_writer_new(out, &r->writer, error));
  FP8_TRY(model_input_open_file(&r->in, in, options, error));
  const file_reader *file = r->in.file;
  FP8_TRY(file_writer_protect(r->writer, file, error));
  r->input_bytes = file->identity.st_size + (file->sibling ? file->sibling->identity.st_size : 0);
  r->jobs = calloc(r->in.count + 1, sizeof *r->jobs);
  r->metadata = json_object();
  if (!r->jobs || !r->metadata) return fp8_fail_memory(error);
  for (size_t i = 0; i < r->in.count; i++)
    r->jobs[i] = (pipeline_job){.kind = PIPELINE_JOB_COPY, .x = r->in.tensors[i]};
  const char *key;
  size_t length;
  json_t *value;
  json_object_keylen_foreach(file->metadata, key, length, value) {
    if (!is_about_quantization(key) && json_object_setn(r->metadata, key, length, value) != 0)
      return fp8_fail_memory(error);
  }
  return FP8D_OK;
}

/* Only a config tells what packed bytes hold, and their scales would be taken for weights. */
static fp8d_status refuse_packed(const file_reader *file, fp8d_error *error) {
  for (const file_entry *e = file->entries; e < file->entries + file->count; e++)
    if (e->dtype == FP8D_U8 &&
        (model_ends_with(e->name, ".weight_packed") || model_ends_with(e->name, "_proj_blocks") ||
         file_find_suffixed(file, e->name, "_scale_2")))
      return fp8_fail(
          error, FP8D_INVALID,
          "%s: %s holds packed codes of a model: pass its directory to 'fp8 dequantize' "
          "or 'fp8 convert'",
          file->path, e->name);
  return FP8D_OK;
}

static fp8d_status check_quantizable(const file_reader *file, const file_tensor *x, bool requantize,
                                     fp8d_error *error) {
  const char *name = x->data->name;
  if (x->scale && !requantize)
    return fp8_fail(error, FP8D_INVALID,
                    "%s: %s is already %s with the scale %s: run 'fp8 dequantize' first, or pass "
                    "--requantize",
                    file->path, name, fp8_is_fp4(x->data->dtype) ? "e2m1" : "FP8", x->scale->name);
  const file_entry *taken = file_find_suffixed(file, name, FILE_SCALE_SUFFIX);
  if (!taken || taken == x->scale) return FP8D_OK;
  return fp8_fail(error, FP8D_INVALID,
                  "%s: the name %s collides with the scale of %s: rename that tensor", file->path,
                  taken->name, name);
}

static bool fits_format(const file_entry *data, fp8d_dtype format) {
  return !fp8_is_fp4(format) || (data->rank > 0 && data->shape[data->rank - 1] % 2 == 0);
}

static fp8d_status quantize_one(model_file_rewrite *r, pipeline_job *job,
                                const model_quantize_options *options, fp8d_error *error) {
  const file_entry *data = job->x.data;
  if (!fits_format(data, options->scheme.format)) {
    if (job->x.scale)
      return fp8_fail(error, FP8D_INVALID, "%s: %s: e2m1 needs an even last dimension, not %s",
                      r->in.file->path, data->name, file_entry_shape(data).text);
    if (r->odd_tensors++ == 0) r->first_odd = data->name;
    return FP8D_OK;
  }
  FP8_TRY(check_quantizable(r->in.file, &job->x, options->requantize, error));
  const fp8d_dtype original = job->x.scale ? file_original_dtype(data) : data->dtype;
  FP8_TRY(file_record_original_dtype(r->metadata, data->name,
                                     original ? original : options->default_dtype, error));
  r->changed++;
  job->kind = PIPELINE_JOB_QUANTIZE;
  job->given_scale = options->given_scale;
  job->require_finite = options->require_finite;
  return file_writer_add_quantized(r->writer, data, &options->scheme, FILE_SCALE_SUFFIX, &job->out,
                                   error);
}

fp8d_status model_file_plan_quantize(model_file_rewrite *r, const model_quantize_options *options,
                                     fp8d_error *error) {
  const char *scaling = fp8_scheme_scaling(&options->scheme);
  if (!scaling) return fp8_fail(error, FP8D_INVALID, "a file takes only a scaling that has a name");
  FP8_TRY(fp8_scheme_check(&options->scheme, error));
  FP8_TRY(refuse_packed(r->in.file, error));
  if (json_object_set_new(r->metadata, FILE_VERSION_KEY,
                          json_sprintf("%d", FILE_VERSION_OF_TENSORS)) ||
      json_object_set_new(r->metadata, FILE_SCALING_KEY, json_string(scaling)))
    return fp8_fail_memory(error);
  const bool foreign_scales = model_file_is_comfyui(r->in.file);
  for (pipeline_job *job = r->jobs; job < r->jobs + r->in.count; job++) {
    const file_entry *data = job->x.data;
    if (foreign_scales && fp8_is_fp8(data->dtype) && !job->x.scale)
      return fp8_fail(
          error, FP8D_INVALID,
          "%s: %s is already FP8, with another tool's scales: run 'fp8 dequantize' first",
          r->in.file->path, data->name);
    const bool converts = fp8_is_fp8(data->dtype) && options->requantize;
    if (fp8_is_float(data->dtype) || job->x.scale || converts)
      FP8_TRY(quantize_one(r, job, options, error));
    else
      FP8_TRY(model_input_pass_over(data, "f32, f16 or bf16", error));
  }
  return FP8D_OK;
}

fp8d_status model_file_plan_dequantize(model_file_rewrite *r, fp8d_dtype dtype,
                                       fp8d_dtype default_dtype, fp8d_error *error) {
  FP8_TRY(refuse_packed(r->in.file, error));
  for (pipeline_job *job = r->jobs; job < r->jobs + r->in.count; job++) {
    const file_entry *data = job->x.data;
    if (!fp8_is_fp8(data->dtype) && !job->x.scale) {
      FP8_TRY(model_input_pass_over(data, "FP8", error));
      continue;
    }
    if (!job->x.scale)
      return fp8_fail(error, FP8D_BAD_FILE, "%s: %s is FP8, but its scale %s%s is missing",
                      r->in.file->path, data->name, data->name,
                      r->in.file->is_npy ? FILE_SCALE_SUFFIX ".npy" : FILE_SCALE_SUFFIX);
    const fp8d_dtype wide = dtype ? dtype : file_original_dtype(data);
    r->changed++;
    job->kind = PIPELINE_JOB_DEQUANTIZE;
    FP8_TRY(
        file_writer_add_like(r->writer, data, wide ? wide : default_dtype, &job->out.data, error));
  }
  return FP8D_OK;
}

fp8d_status model_file_plan_scale(model_file_rewrite *r, float factor, fp8d_dtype dtype,
                                  fp8d_error *error) {
  for (pipeline_job *job = r->jobs; job < r->jobs + r->in.count; job++) {
    const file_entry *data = job->x.data;
    job->factor = factor;
    if (fp8_is_fp8(data->dtype) || job->x.scale)
      return fp8_fail(error, FP8D_INVALID, "%s: %s is %s: run 'fp8 dequantize' first",
                      r->in.file->path, data->name, fp8_is_fp4(data->dtype) ? "e2m1" : "FP8");
    if (!fp8_is_float(data->dtype)) {
      FP8_TRY(model_input_pass_over(data, "f32, f16 or bf16", error));
      continue;
    }
    r->changed++;
    job->kind = PIPELINE_JOB_SCALE;
    FP8_TRY(file_writer_add_like(r->writer, data, dtype, &job->out.data, error));
  }
  return FP8D_OK;
}

fp8d_status model_file_clip(model_file_rewrite *r, float max_norm, pipeline_runner *pipeline,
                            fp8d_error *error) {
  pipeline_job *sums = calloc(r->in.count + 1, sizeof *sums);
  if (!sums) return fp8_fail_memory(error);
  size_t count = 0;
  for (const pipeline_job *job = r->jobs; job < r->jobs + r->in.count; job++)
    if (job->kind == PIPELINE_JOB_SCALE)
      sums[count++] = (pipeline_job){
          .kind = PIPELINE_JOB_SUM_SQUARES, .x = job->x, .factor = 1, .require_finite = true};
  const fp8d_status status = pipeline_run(pipeline, sums, count, error);
  double total = 0;
  for (size_t i = 0; i < count; i++) total += sums[i].sum;
  free(sums);
  FP8_TRY(status);
  const float norm = (float)sqrt(total);
  if (isinf(norm))
    return fp8_fail(error, FP8D_INVALID, "%s: its norm is past f32", r->in.file->path);
  for (size_t i = 0; i < r->in.count; i++) r->jobs[i].factor = fp8_clip_factor(norm, max_norm);
  return FP8D_OK;
}

fp8d_status model_file_write(model_file_rewrite *r, pipeline_runner *pipeline, fp8d_error *error) {
  for (pipeline_job *job = r->jobs; job < r->jobs + r->in.count; job++)
    if (job->kind == PIPELINE_JOB_COPY)
      FP8_TRY(
          file_writer_add_like(r->writer, job->x.data, FP8D_DTYPE_UNSET, &job->out.data, error));
  FP8_TRY(file_writer_begin(r->writer, r->metadata, error));
  FP8_TRY(pipeline_run(pipeline, r->jobs, r->in.count, error));
  return file_writer_commit(r->writer, error);
}

void model_file_close(model_file_rewrite *r) {
  free(r->jobs);
  json_decref(r->metadata);
  file_writer_close(r->writer);
  model_input_close(&r->in);
}
