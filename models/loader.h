/* What loaders make of each tensor of a model, and which ways to store it they would misread. */
#pragma once

#include "models/architectures/architecture.h"
#include "models/model.h"
#include "models/rules.h"

/* The loaders that must read a checkpoint rightly. */
typedef enum model_audience {
  MODEL_FOR_ALL,
  MODEL_FOR_VLLM,
  MODEL_FOR_TRANSFORMERS_GPU
} model_audience;

#define MODEL_AUDIENCE_NAMES "all|vllm|transformers-gpu"

const char *model_audience_name(model_audience audience);
/* False unless `name` is one of those. */
bool model_audience_named(const char *name, model_audience *audience);

/* A tensor of rank 2 or more, as transformers sees it. */
typedef struct model_weight {
  const char *name;   /* in the file */
  const char *module; /* likewise */
  model_kind kind;
  model_conversion conversion;
  const char *target; /* the parameter that it becomes, or the first of them */
  /* The modules that it ends up in, in any class of its type. Those of the config's own class come
   * first. */
  const char **modules;
  size_t module_count, own_module_count;
  const model_rule *rule; /* that keeps it unquantized, or NULL */
} model_weight;

typedef struct model_loader {
  model_checkpoint *model;
  model_architecture architecture;
  model_rules rules;
  model_weight *weights; /* one for each of the model's tensors; zeroed for those of a lower rank */
} model_loader;

/* The model must outlast the loader. Close the loader in any case. */
fp8d_status model_loader_open(model_loader *loader, model_checkpoint *model, fp8d_error *error);
void model_loader_close(model_loader *loader);

static inline const model_weight *model_loader_weight(const model_loader *loader,
                                                      const model_member *member) {
  return &loader->weights[member - loader->model->tensors];
}

/* Describes a tensor that the model might have. */
fp8d_status model_loader_describe(const model_loader *loader, const char *name,
                                  model_weight *weight, fp8d_error *error);

/* A name that is the same for the spellings that transformers takes for one tensor; NULL if memory
 * ran out. */
const char *model_loader_identity(const model_loader *loader, const char *name);

/* Whether the weight may be the same tensor as another module's. */
bool model_loader_is_tied(const model_loader *loader, const model_weight *weight);
