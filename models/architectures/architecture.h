/* What transformers builds for one config, as far as the table knows. */
#pragma once

#include "models/architectures/renaming.h"

/* What a module is. Where two architectures disagree, the earlier kind holds. */
typedef enum model_kind {
  MODEL_KIND_UNKNOWN,
  MODEL_KIND_OTHER,    /* it has a matrix, but is no Linear: an embedding, a router, a Conv1D */
  MODEL_KIND_EXPERTS,  /* a stack of experts */
  MODEL_KIND_TIED,     /* a Linear that may share its weight with another module */
  MODEL_KIND_F32,      /* a Linear that transformers keeps in f32 */
  MODEL_KIND_SUBCLASS, /* a subclass of Linear */
  MODEL_KIND_EXPOSED,  /* a Linear whose weight the model's code also uses directly */
  MODEL_KIND_LINEAR
} model_kind;

static inline bool model_kind_is_linear(model_kind kind) { return kind >= MODEL_KIND_TIED; }

typedef struct model_facts {
  bool bypasses_forward;   /* `generate` or another method uses weights without calling `forward` */
  bool weight_buffers;     /* a buffer is named `weight`, so transformers cannot widen on load */
  bool no_towers;          /* a plain vision or audio model, which is all tower */
  bool has_stacks;         /* its experts are stacks in memory */
  bool linear_experts;     /* but under compressed-tensors, one Linear each */
  bool transposed_experts; /* a stack is [experts, K, N] */
  bool unsplittable_experts; /* they have biases, or gate and up are interleaved */
  bool no_block_experts;     /* transformers' FP8 experts for a GPU do not fit them */
  bool vllm_splits_experts;  /* vLLM reads one FP8 matrix each, although transformers does not */
} model_facts;

enum { MODEL_MAX_RENAMINGS = 8 };

typedef struct model_architecture {
  bool is_known;
  model_facts facts;
  const char *table_version; /* of transformers */
  const json_t *optional; /* an array of Linear modules that a checkpoint may lack; # is a number */
  json_t *prefixes;       /* an array of the names under which a class holds its base model */
  json_t *towers;         /* an array of the modules that a vision or audio config builds */
  const char *language_model; /* the module that a text config builds, or NULL */
  /* The classes of one type may rename differently. */
  model_renaming renamings[MODEL_MAX_RENAMINGS];
  size_t renaming_count, own_renaming; /* the latter is that of the class that the config names */
  const json_t *own_class;             /* its record, or NULL */

  /* The rest is private. */
  json_t *rows;  /* keeps the table's rows that the above points into */
  json_t *kinds; /* from the ending of a module's name to its kind */
} model_architecture;

/* `config` may be NULL. Free the architecture in any case. */
fp8d_status model_architecture_find(model_architecture *architecture, const json_t *config,
                                    fp8d_error *error);
void model_architecture_free(model_architecture *architecture);

/* By the loader's name of a module. A name that the architecture lacks is a Linear if it is one in
 * nearly every architecture that has it, and otherwise unknown. */
model_kind model_architecture_kind(const model_architecture *architecture, const char *module);

/* `name` without the leading prefixes that loaders add, drop and reorder. */
const char *model_architecture_unwrap(const model_architecture *architecture, const char *name);

/* Whether the class that the config names has the outermost module of this whole name. */
bool model_architecture_builds(const model_architecture *architecture, const char *module);

/* The whole name in the class that the config names, which adds or drops a prefix; NULL if memory
 * ran out. */
const char *model_architecture_place(const model_architecture *architecture, const char *module,
                                     fp8_arena *arena);
