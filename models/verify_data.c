#include <stdlib.h>

#include "models/verify.h"

enum { CHUNK_BYTES = 64 << 10 };

typedef enum scale_flaw { SOUND, NOT_POW2, NOT_POSITIVE, NOT_FINITE } scale_flaw;

static scale_flaw flaw_of(const unsigned char *bytes, fp8d_dtype dtype) {
  if (!fp8_is_float(dtype)) return bytes[0] == 0xFF ? NOT_FINITE : SOUND;
  const size_t width = (size_t)fp8_dtype_bytes(dtype);
  uint32_t bits = 0; /* with the sign at the top, whatever the width */
  memcpy((char *)&bits + sizeof bits - width, bytes, width);
  const uint32_t exponent = dtype == FP8D_F16 ? 0x7C000000 : FP8_F32_INF;
  if ((bits & exponent) == exponent) return NOT_FINITE;
  if (bits == 0 || bits >> 31) return NOT_POSITIVE;
  return (bits & exponent) && (bits & ~exponent) ? NOT_POW2 : SOUND;
}

static fp8d_status worst_flaw(const file_entry *scale, scale_flaw *worst, fp8d_error *error) {
  unsigned char chunk[CHUNK_BYTES];
  *worst = SOUND;
  for (int64_t done = 0; done < scale->bytes; done += CHUNK_BYTES) {
    const int64_t bytes = fp8_min(CHUNK_BYTES, scale->bytes - done);
    FP8_TRY(file_entry_read(scale, done, chunk, bytes, error));
    for (int64_t i = 0; i < bytes; i += fp8_dtype_bytes(scale->dtype)) {
      const scale_flaw flaw = flaw_of(chunk + i, scale->dtype);
      if (flaw > *worst) *worst = flaw;
    }
  }
  return FP8D_OK;
}

static bool has_values(const model_member *member) {
  return (member->role == MODEL_ROLE_CODES && !member->fault) ||
         model_member_must_be_finite(member);
}

int64_t model_verify_work(const model_checkpoint *model) {
  int64_t bytes = 0;
  for (size_t i = 0; i < model->count; i++)
    if (has_values(&model->tensors[i])) bytes += model->tensors[i].source.data->bytes;
  return bytes;
}

static fp8d_status check_values(const model_checkpoint *model, pipeline_job *jobs,
                                pipeline_runner *pipeline, model_notes *problems,
                                fp8d_error *error) {
  size_t count = 0;
  for (const model_member *m = model->tensors; m < model->tensors + model->count; m++) {
    if (!has_values(m)) continue;
    const file_entry *scale = m->source.scale;
    scale_flaw flaw = SOUND;
    if (scale) FP8_TRY(worst_flaw(scale, &flaw, error));
    if (scale && flaw == NOT_POW2 && model->layout.pow2)
      model_note(problems, "%s: scale_fmt is ue8m0, but a scale is not a power of two",
                 scale->name);
    if (scale && flaw > NOT_POW2)
      model_note(problems, "%s: a scale is %s", scale->name,
                 flaw == NOT_FINITE ? "NaN or Inf" : "zero or negative");
    if (flaw != NOT_FINITE)
      jobs[count++] = (pipeline_job){.kind = PIPELINE_JOB_AMAX, .x = m->source};
  }
  FP8_TRY(pipeline_run(pipeline, jobs, count, error));
  for (size_t i = 0; i < count; i++)
    if (jobs[i].nonfinite)
      model_note(problems, "%s: it holds %s", jobs[i].x.data->name,
                 jobs[i].x.scale ? "NaN codes, or codes that decode to Inf" : "NaN or Inf");
  return FP8D_OK;
}

fp8d_status model_verify_data(model_checkpoint *model, pipeline_runner *pipeline,
                              model_verdict *verdict, fp8d_error *error) {
  pipeline_job *jobs = calloc(model->count + 1, sizeof *jobs);
  if (!jobs) return fp8_fail_memory(error);
  const fp8d_status status = check_values(model, jobs, pipeline, &verdict->problems, error);
  free(jobs);
  return status;
}
