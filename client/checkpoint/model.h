/* A model on disk: its config, its index and the headers of its shards. */
#pragma once

#include "client/checkpoint/layout.h"
#include "client/checkpoint/notes.h"
#include "client/pipeline/pipeline.h"

typedef struct fp8_shard {
  const char *name; /* inside the model's directory */
  fp8_file *file;
  size_t first, count; /* of the model's tensors */
} fp8_shard;

typedef enum fp8_member_role {
  FP8_ROLE_PLAIN,
  FP8_ROLE_CODES,     /* FP8, with `source.scale` and `source.tile` unless `fault` is set */
  FP8_ROLE_SCALE,     /* of some codes */
  FP8_ROLE_ORPHAN,    /* a scale without codes */
  FP8_ROLE_AUXILIARY, /* an activation scale, zero point or marker, of no use without FP8 */
  FP8_ROLE_PACKED     /* quantized, but not to FP8 */
} fp8_member_role;

typedef struct fp8_member {
  fp8_source source;
  const char *name;
  const char *module; /* the name without its last part */
  fp8_member_role role;
  const char *fault; /* why the codes cannot be decoded */
} fp8_member;

typedef struct fp8_model {
  const char *path;
  bool is_file;           /* one safetensors file, with no config */
  json_t *config, *index; /* either may be NULL */
  const char *index_name, *model_type;
  fp8_layout layout;
  fp8_shard *shards;
  size_t shard_count;
  fp8_member *tensors; /* shard by shard, in the order of their data */
  size_t count;

  fp8_notes missing;  /* what the index promises and the directory lacks */
  fp8_notes misfiled; /* where the index and the shards disagree, with nothing lost */
  fp8d_error absence; /* the first of `missing` */
  json_t *places;     /* from a name to its index in `tensors` */
  fp8_arena arena;
} fp8_model;

/* Reads a directory or a single file. Missing shards and tensors are only noted; a caller that
 * needs them asks fp8_model_require_whole. Close the model in any case. */
fp8d_status fp8_model_open(fp8_model *model, const char *path, fp8d_error *error);
void fp8_model_close(fp8_model *model);

fp8d_status fp8_model_require_whole(const fp8_model *model, fp8d_error *error);

/* The tensor named `name` followed by `suffix`, or NULL. */
fp8_member *fp8_model_find(const fp8_model *model, const char *name, const char *suffix);

/* Sorts indices of tensors by name, with layer 9 before layer 10. */
void fp8_model_sort(const fp8_model *model, size_t *indices, size_t count);

/* Text that lasts as long as the model, or NULL if memory ran out. */
__attribute__((format(printf, 2, 3))) char *fp8_model_text(fp8_model *model, const char *format,
                                                           ...);

/* A matrix named "….weight": a Linear weight, unless a rule says otherwise. */
bool fp8_member_is_matrix(const fp8_member *member);
/* A float tensor in which Inf or NaN is a fault; masks and other buffers may hold them. */
bool fp8_member_must_be_finite(const fp8_member *member);
