/* Making one tensor file from another, with no regard to any model that it may belong to: open,
 * call one of the three planners, then write; close in any case. */
#pragma once

#include "files/pipeline/pipeline.h"
#include "models/input.h"

typedef struct model_file_rewrite {
  model_input in;
  file_writer *writer;
  json_t *metadata;   /* for the output: the input's, without the keys about its quantization */
  pipeline_job *jobs; /* one for each tensor of `in`; a copy unless a planner changes it */
  size_t changed;     /* the jobs that are not copies */
  int64_t input_bytes;
  /* The float tensors that are copied because e2m1 needs an even last dimension. */
  int64_t odd_tensors;
  const char *first_odd;
} model_file_rewrite;

fp8d_status model_file_open(model_file_rewrite *r, const char *in, const char *out,
                            const model_input_options *options, fp8d_error *error);

typedef struct model_quantize_options {
  fp8_scheme scheme;        /* with a scaling that has a name */
  float given_scale;        /* or 0, to derive it */
  fp8d_dtype default_dtype; /* recorded for FP8 tensors whose original dtype is not known */
  bool requantize;          /* convert FP8 tensors too, where they would be refused */
  bool require_finite;
} model_quantize_options;

/* Each float tensor T becomes the codes T and their scales T_scale_inv, and for nv
 * T_global_scale_inv. */
fp8d_status model_file_plan_quantize(model_file_rewrite *r, const model_quantize_options *options,
                                     fp8d_error *error);

/* Each FP8 tensor becomes `dtype`; if that is unset, its recorded one, or else `default_dtype`. */
fp8d_status model_file_plan_dequantize(model_file_rewrite *r, fp8d_dtype dtype,
                                       fp8d_dtype default_dtype, fp8d_error *error);

/* Each float tensor is multiplied by `factor`, and becomes `dtype` unless that is unset. */
fp8d_status model_file_plan_scale(model_file_rewrite *r, float factor, fp8d_dtype dtype,
                                  fp8d_error *error);

/* Reads the tensors that are to be scaled, and replaces the factor by the one that clips their
 * joint norm to `max_norm`. */
fp8d_status model_file_clip(model_file_rewrite *r, float max_norm, pipeline_runner *pipeline,
                            fp8d_error *error);

/* Runs the jobs, which then hold their results, and puts the output in place. */
fp8d_status model_file_write(model_file_rewrite *r, pipeline_runner *pipeline, fp8d_error *error);

void model_file_close(model_file_rewrite *r);
