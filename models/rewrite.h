/* The plan of a new model: what becomes of each tensor and file. */
#pragma once

#include "files/view.h"
#include "models/extras.h"
#include "models/loader.h"
#include "models/preset.h"

typedef enum model_action {
  MODEL_ACTION_KEEP,
  MODEL_ACTION_QUANTIZE,
  MODEL_ACTION_WIDEN,
  MODEL_ACTION_DROP
} model_action;

/* "keep", "quantize", "dequantize" or "drop". */
const char *model_action_name(model_action action);

/* A tensor of the new model. Its entries give names, types and shapes, and are in no file. */
typedef struct model_output {
  file_entry data;
  file_entry scale;     /* zeroed unless it is quantized */
  file_entry packed;    /* of FP4: the bytes as which `data` is stored */
  file_entry global;    /* of nv: its tensor scale */
  bool global_divides;  /* as in a file_tensor */
  bool has_unit_global; /* that scale is 1 whatever the amax: see model_is_merged_expert */
  bool is_transposed;   /* as in a model_member */
  fp8_scheme scheme;
  int64_t bands;           /* as in a file_tensor */
  bool shares_scale;       /* other outputs have the same scale tensor */
  bool scale_is_elsewhere; /* and one of them writes it */
  size_t owner;            /* the source tensor in whose shard it goes */
  int64_t filled;          /* the elements that its pieces have */
  file_tensor written;     /* while its shard is being written */
} model_output;

/* A source tensor or a slice of one, on its way to an output or a slice of one. */
typedef struct model_piece {
  size_t member;
  bool is_foreign; /* its source is the reference's, and `member` only says where it goes */
  file_slice from, to;
  file_tensor source; /* already sliced */
  model_output *output;
  bool is_first; /* of its output */
  struct model_piece *next;

  struct model_piece *next_shared; /* a ring of the pieces that have one scale, or NULL */
  struct model_piece *next_unmeasured;
  bool is_measured; /* in a ring: `amax` is set */
  float amax;
} model_piece;

/* What becomes of a source tensor. */
typedef struct model_step {
  model_action action;
  const char *reason;
  bool in_skip_list;
  bool splits;                /* a stack that becomes one matrix for each expert and projection */
  bool warns;                 /* it is kept although the user would want it quantized */
  const model_preset *preset; /* if it is quantized, and not like a reference */
  model_piece *pieces, *last_piece; /* of the outputs that it owns */
} model_step;

typedef struct model_convert_options {
  const model_preset *preset;
  bool pow2;
  const char *const *include, *const *exclude; /* patterns, ended by NULL */
  const char *const *scheme_for; /* likewise "PATTERN=SCHEME", of which the last match counts */
  const char *const *skip;       /* likewise, more entries for the skip list */
  model_audience audience;
  struct model_reference *reference; /* if set, it decides; `audience` still counts */
  bool no_search;                    /* FP4 takes its plain scales */
} model_convert_options;

typedef struct model_rewrite {
  model_checkpoint *model;
  /* A conversion has one of the next two, and a name. Dequantizing has none of them. */
  const model_preset *preset;
  struct model_reference *reference;
  const char *scheme_name;
  bool pow2, search;
  fp8d_dtype wide_dtype;
  bool widens_on_load;  /* see model_must_widen_on_load */
  bool has_some_layers; /* and not the whole model */
  model_step *steps;    /* one for each of the model's tensors */
  /* Likewise, once the shards are written. Of a widened tensor, `clipped` counts what overflowed,
   * and `nonfinite` is not 0 if it held Inf or NaN. */
  fp8d_stats *stats;
  size_t counts[4]; /* by action */
  json_t *stacks;   /* from the name of a joined stack to its output */
  char *config_text, *side_config_text, *index_text; /* any may be NULL */
  model_extras extras;
  model_notes warnings;
  int64_t input_bytes, output_bytes; /* of all files that are read, and written */
} model_rewrite;

/* The preset's scheme, with the options that were asked for. */
fp8_scheme model_rewrite_scheme(const model_rewrite *plan, const model_preset *preset);

/* Whether --scheme-for has changed the scheme of this tensor, and of any. */
bool model_rewrite_has_other_scheme(const model_rewrite *plan, size_t index);
bool model_rewrite_is_mixed(const model_rewrite *plan);

/* "FP8", "FP4" or "FP8 and FP4". */
const char *model_formats_name(bool has_fp8, bool has_fp4);

/* That name for what the plan quantizes to. */
const char *model_rewrite_formats(const model_rewrite *plan);

fp8d_status model_rewrite_require_work(const model_rewrite *plan, fp8d_error *error);
void model_rewrite_free(model_rewrite *plan);

/* The indices of the quantized tensors, largest relative error first, to free(). */
size_t *model_rewrite_worst_first(const model_rewrite *plan);
fp8d_stats model_rewrite_total(const model_rewrite *plan);

/* Fails if the relative RMS error of a written tensor is past `limit`, or shows that a tensor
 * scale of 1 does not suit it. */
fp8d_status model_rewrite_check_error(const model_rewrite *plan, double limit, fp8d_error *error);

/* The largest relative RMS error that is accepted with a tensor scale of 1. */
#define MODEL_UNIT_GLOBAL_LIMIT 0.15

/* Every report says this. */
#define MODEL_REPORT_CAVEAT                                                                        \
  "Weight error is not task accuracy: evaluate the model before you serve it."
