#include <stdlib.h>

#include "core/fp4.h"
#include "models/verify.h"

enum { CHUNK_BYTES = 64 << 10 };

typedef enum scale_flaw { SOUND, NOT_POW2, NOT_POSITIVE, NOT_FINITE } scale_flaw;

static scale_flaw flaw_of(const unsigned char *bytes, fp8d_dtype dtype) {
  if (dtype == FP8D_E4M3FN)
    return (bytes[0] & 0x7F) == FP8_NV_NAN_BYTE ? NOT_FINITE
           : bytes[0] > 0x80                    ? NOT_POSITIVE
                                                : SOUND;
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

/* Whether a tile of NVFP4 has a scale of zero over codes that needed another. Values that are too
 * small for any scale leave only the codes of 0 and 6. */
static fp8d_status find_lost_tile(const file_tensor *x, bool *found, fp8d_error *error) {
  enum { TILES = 4096, TILE_BYTES = FP8_FP4_UNIT / 2 };
  unsigned char scales[TILES], codes[TILES * TILE_BYTES];
  *found = false;
  if (x->scale->bytes * TILE_BYTES != x->data->bytes) return FP8D_OK;
  for (int64_t done = 0; done < x->scale->bytes && !*found; done += TILES) {
    const int64_t tiles = fp8_min(TILES, x->scale->bytes - done);
    FP8_TRY(file_entry_read(x->scale, done, scales, tiles, error));
    if (!memchr(scales, 0, (size_t)tiles)) continue;
    FP8_TRY(file_entry_read(x->data, done * TILE_BYTES, codes, tiles * TILE_BYTES, error));
    for (int64_t i = 0; i < tiles * TILE_BYTES; i++)
      *found |= !scales[i / TILE_BYTES] && ((codes[i] & 7) % 7 || (codes[i] >> 4 & 7) % 7);
  }
  return FP8D_OK;
}

/* `*flaw` is the worst of them. */
static fp8d_status check_scales(const model_checkpoint *model, const file_tensor *x,
                                model_notes *problems, scale_flaw *flaw, fp8d_error *error) {
  const file_entry *culprit = x->scale;
  FP8_TRY(worst_flaw(culprit, flaw, error));
  if (x->global && *flaw == SOUND) {
    bool has_lost_tile;
    FP8_TRY(find_lost_tile(x, &has_lost_tile, error));
    if (has_lost_tile)
      *flaw = NOT_POSITIVE;
    else
      FP8_TRY(worst_flaw(culprit = x->global, flaw, error));
  }
  if (*flaw == NOT_POW2 && model->layout.pow2)
    model_note(problems, "%s: scale_fmt is ue8m0, but a scale is not a power of two",
               culprit->name);
  if (*flaw > NOT_POW2)
    model_note(problems, "%s: a scale is %s", culprit->name,
               *flaw == NOT_FINITE ? "NaN or Inf" : "zero or negative");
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
    scale_flaw flaw = SOUND;
    if (m->source.scale) FP8_TRY(check_scales(model, &m->source, problems, &flaw, error));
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
