/* The two forms of a layer's experts: one matrix for each expert and projection, or stacks. */
#pragma once

#include "files/view.h"
#include "models/loader.h"

typedef enum model_projection {
  MODEL_PROJECTION_GATE,
  MODEL_PROJECTION_UP,
  MODEL_PROJECTION_DOWN,
  MODEL_PROJECTION_GATE_UP /* of a stack: the rows of gate, then those of up */
} model_projection;

typedef struct model_stack {
  const char *prefix; /* "….experts", below which its matrices are named */
  model_projection projection;
  bool is_transposed; /* [experts, K, N] */
  int64_t experts;
  int64_t rows, cols; /* N and K of one projection's matrix */
} model_stack;

/* Whether the tensor holds experts in any form but one Linear weight each. */
bool model_is_stack(const model_loader *loader, const model_member *member);

/* Whether it is a stack, or one expert's weight. */
static inline bool model_is_of_experts(const model_loader *loader, const model_member *member) {
  return model_experts_length(member->name) || model_is_stack(loader, member);
}

/* Whether the tensor holds experts that transformers, from compressed-tensors, joins into stacks as
 * it loads. They then have a scheme of their own, and it ignores the tensor scales of NVFP4. */
bool model_is_merged_expert(const model_loader *loader, const model_member *member);

/* Gives a zeroed stack for a tensor that is not known to be one that can be split. */
fp8d_status model_stack_find(const model_loader *loader, const model_member *member,
                             model_stack *stack, fp8d_error *error);

/* A stack's matrices are numbered expert by expert, with gate before up. */
int64_t model_stack_matrices(const model_stack *stack);
file_slice model_stack_slice(const model_stack *stack, int64_t matrix);

/* Checkpoints name the projections in one of this many ways. The first is the usual one. */
enum { MODEL_EXPERT_NAMINGS = 3 };

/* "….experts.3.up_proj.weight", or NULL if memory ran out. */
const char *model_stack_matrix_name(model_checkpoint *model, const model_stack *stack,
                                    int64_t matrix, int naming);

/* The naming that transformers merges into this stack; -1 if there is none. */
fp8d_status model_stack_naming(const model_loader *loader, const model_member *member,
                               const model_stack *stack, int *naming, fp8d_error *error);

/* One expert's weight, as a part of the stack that would hold it. */
typedef struct model_expert {
  const char *stack_name; /* "….experts.gate_up_proj"; NULL if the tensor is no such weight */
  model_stack stack;      /* not transposed */
  int64_t matrix;
} model_expert;

/* `stack.experts` is left 0: only the whole model tells it. */
fp8d_status model_expert_find(model_checkpoint *model, const model_member *member,
                              model_expert *expert, fp8d_error *error);

/* Where checkpoints name the stack otherwise than transformers does in memory, takes their name. */
fp8d_status model_expert_use_published_stack(const model_loader *loader, model_expert *expert,
                                             fp8d_error *error);
