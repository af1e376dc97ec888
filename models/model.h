/* A model on disk: its config, its index and the headers of its shards. */
#pragma once

#include "files/tensor.h"
#include "models/layout.h"
#include "models/notes.h"

typedef struct model_shard {
  const char *name; /* inside the model's directory */
  file_reader *file;
  size_t first, count; /* of the model's tensors */
} model_shard;

typedef enum model_member_role {
  MODEL_ROLE_PLAIN,
  MODEL_ROLE_CODES,  /* FP8 or FP4, with `source.scale` and `source.scheme` unless `fault` is set */
  MODEL_ROLE_SCALE,  /* of some codes */
  MODEL_ROLE_ORPHAN, /* a scale without codes */
  MODEL_ROLE_AUXILIARY, /* an activation scale, zero point or marker, of no use without codes */
  MODEL_ROLE_PACKED     /* quantized to integers, or in an unknown way */
} model_member_role;

typedef struct model_member {
  /* Packed FP4 has the name and the shape of its values here, and `packed` is its entry of bytes.
   */
  file_tensor source;
  const file_entry *packed;
  bool is_transposed; /* a stack of FP4 whose matrices, unquantized, are stored transposed */
  const char *name;
  const char *module; /* the name without its last part */
  model_member_role role;
  const char *fault; /* why the codes cannot be decoded */
} model_member;

typedef struct model_checkpoint {
  const char *path;       /* for the id of a model on the Hub, that of its snapshot in the cache */
  bool may_be_cut;        /* see model_open_reference */
  bool is_file;           /* one safetensors file, with no config */
  json_t *config, *index; /* either may be NULL */
  json_t *side_config;    /* ModelOpt's hf_quant_config.json, or NULL */
  const char *config_name, *index_name, *model_type;
  model_layout layout;
  model_shard *shards;
  size_t shard_count;
  model_member *tensors; /* shard by shard, in the order of their data */
  size_t count;

  model_notes missing;  /* what the index promises and the directory lacks */
  model_notes misfiled; /* where the index and the shards disagree, with nothing lost */
  fp8d_error absence;   /* the first of `missing` */
  json_t *places;       /* from a name to its index in `tensors` */
  fp8_arena arena;
} model_checkpoint;

void model_close(model_checkpoint *model);

fp8d_status model_require_whole(const model_checkpoint *model, fp8d_error *error);

/* The tensor named `name` followed by `suffix`, or NULL. */
model_member *model_find(const model_checkpoint *model, const char *name, const char *suffix);

/* Sorts indices of tensors by name, with layer 9 before layer 10. */
void model_sort(const model_checkpoint *model, size_t *indices, size_t count);

/* Text that lasts as long as the model, or NULL if memory ran out. */
#define model_text(model, ...) model_format(&(model)->arena, __VA_ARGS__)

/* Whether it is in Mistral's own format, which only vLLM loads. */
bool model_is_mistral_format(const model_checkpoint *model);

/* A name that is the same for the weights that vLLM joins into one matrix. "" if the tensor `name`
 * is none of those, and NULL if memory ran out. */
const char *model_fused_key(model_checkpoint *model, const char *name);

/* A matrix named "….weight": a Linear weight, unless a rule says otherwise. */
bool model_member_is_matrix(const model_member *member);
/* The bands in which a fused weight's blocks start anew, or 0. MiMo stores its qkv_proj as one
 * band of q, k and v for each of the ranks that it was trained on. */
int64_t model_member_bands(const model_checkpoint *model, const model_member *member);
/* A float tensor in which Inf or NaN is a fault; masks and other buffers may hold them. */
bool model_member_must_be_finite(const model_member *member);
