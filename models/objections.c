#include "models/objections.h"

static const model_renaming *own_renaming(const model_loader *loader) {
  return &loader->architecture.renamings[loader->architecture.own_renaming];
}

/* `generate` encodes images and sound before it calls `forward`. */
static bool may_quantize_an_encoder(const model_loader *loader, bool ignores_rules) {
  const char *language_model = loader->architecture.language_model;
  for (size_t i = 0; language_model && i < loader->model->count; i++) {
    const model_weight *weight = &loader->weights[i];
    if (model_kind_is_linear(weight->kind) && (ignores_rules || !weight->rule) &&
        !strstr(weight->target, language_model))
      return true;
  }
  return false;
}

bool model_must_widen_on_load(const model_loader *loader, const fp8_scheme *scheme,
                              bool ignores_rules) {
  const model_architecture *architecture = &loader->architecture;
  /* Its own code may build Linear layers that neither the files nor the table have. */
  const bool has_own_code = json_object_get(loader->model->config, "auto_map") &&
                            !json_array_size(own_renaming(loader)->splits);
  return !architecture->facts.weight_buffers &&
         (architecture->facts.bypasses_forward || !architecture->is_known || has_own_code ||
          own_renaming(loader)->is_opaque || model_widens_to_bf16(scheme) ||
          may_quantize_an_encoder(loader, ignores_rules));
}

/* The sweep's case "nvfp4 mixed" checks these. */
bool model_may_stay_packed(const model_checkpoint *model) {
  static const char types[] =
      "llama mistral ministral mixtral qwen2 qwen2_moe qwen3 qwen3_moe qwen3_next qwen3_5_text "
      "qwen3_5_moe_text gemma gemma2 gemma3_text phi3 olmo2 olmo3 olmoe granite smollm3 cohere "
      "cohere2 glm4 glm4_moe deepseek_v2 deepseek_v3 minimax_m2 seed_oss exaone4 llama4_text";
  return model_has_word(types, model->model_type, strlen(model->model_type));
}

static model_objection certain(const char *text) { return (model_objection){text, true}; }
static model_objection on_a_cpu(const char *text) { return (model_objection){text, true, true}; }
static model_objection possible(const char *text) { return (model_objection){text, false}; }

static model_objection object_to_expert(const model_facts *facts, const model_weight *weight,
                                        const model_storage *storage) {
  const bool is_compressed = storage->method == MODEL_METHOD_COMPRESSED_TENSORS;
  const bool is_merged = weight->conversion == MODEL_CONVERSION_MERGE;
  if (facts->linear_experts && is_compressed) return (model_objection){0};
  if (facts->has_stacks && !is_merged)
    return certain("transformers reads the experts of this model only as unquantized stacks");
  if (is_merged && is_compressed && fp8_scheme_is_mx(&storage->scheme) &&
      !fp8_is_fp4(storage->scheme.format))
    return certain("transformers cannot apply mx scales to experts");
  if (!is_compressed && facts->no_block_experts)
    return possible("on a GPU, transformers has no FP8 module for these experts");
  return (model_objection){0};
}

static model_objection object_to_conversion(const model_weight *weight,
                                            const model_storage *storage) {
  static const char text[] = "transformers rearranges it without its scales";
  const bool is_compressed = storage->method == MODEL_METHOD_COMPRESSED_TENSORS;
  const bool scales_follow_rows = is_compressed && storage->scheme.tile.rows == 1 &&
                                  !storage->widens_on_load && !fp8_is_fp4(storage->scheme.format);
  switch (weight->conversion) {
  case MODEL_CONVERSION_NONE:
  case MODEL_CONVERSION_MERGE: return (model_objection){0};
  case MODEL_CONVERSION_MODULE_ROWS:
    return (model_objection){scales_follow_rows ? NULL : text, true};
  case MODEL_CONVERSION_WEIGHT_ROWS:
    return (model_objection){scales_follow_rows ? NULL : text, is_compressed};
  default: return (model_objection){text, is_compressed};
  }
}

static bool is_ragged(int64_t size, int64_t block) {
  return block != FP8D_ALL && size > block && size % block != 0;
}

/* Under the method `fp8`, transformers widens each weight as it loads on a CPU, and on a GPU puts
 * an FP8 module in the place of each plain Linear. */
static model_objection object_to_fp8_method(const model_weight *weight, fp8d_tile tile,
                                            const int64_t *shape) {
  if (weight->kind == MODEL_KIND_F32 || weight->kind == MODEL_KIND_SUBCLASS)
    return possible("on a GPU, transformers has no FP8 module for it");
  if (is_ragged(shape[0], tile.rows) || is_ragged(shape[1], tile.cols))
    return on_a_cpu("on a CPU, transformers misreads a weight that is no whole number of blocks");
  return (model_objection){0};
}

static model_objection object_to_stack(const model_facts *facts, const model_weight *weight,
                                       const model_storage *storage) {
  static const char text[] =
      "transformers applies the scales of stacked experts only to blocks, on a GPU";
  if (weight->kind != MODEL_KIND_EXPERTS) return possible(text);
  const bool fits_on_a_gpu = storage->method == MODEL_METHOD_FP8 && !facts->no_block_experts;
  return fits_on_a_gpu ? on_a_cpu(text) : certain(text);
}

static model_objection for_audience(model_objection objection, model_audience audience) {
  const bool holds = audience == MODEL_FOR_ALL ||
                     (audience == MODEL_FOR_TRANSFORMERS_GPU && !objection.is_cpu_only);
  return holds ? objection : (model_objection){0};
}

model_objection model_objection_to_weight(const model_loader *loader, const model_storage *storage,
                                          const model_weight *weight, int32_t rank,
                                          const int64_t *shape) {
  const model_facts *facts = &loader->architecture.facts;
  const bool is_fp8_method = storage->method == MODEL_METHOD_FP8;
  if (rank > 2) return for_audience(object_to_stack(facts, weight, storage), storage->audience);
  model_objection objection = {0};
  if (model_expert_number(weight->name) >= 0) objection = object_to_expert(facts, weight, storage);
  if (!objection.text) objection = object_to_conversion(weight, storage);
  if (!objection.text && (is_fp8_method || storage->widens_on_load) &&
      strstr(weight->target, "weight."))
    objection = certain("transformers finds no scale for a module whose name ends in `weight`");
  if (!objection.text && is_fp8_method)
    objection =
        for_audience(object_to_fp8_method(weight, storage->scheme.tile, shape), storage->audience);
  if (!objection.text && is_fp8_method && weight->kind == MODEL_KIND_EXPOSED)
    objection = possible("on a GPU, transformers would use its codes without their scales");
  return for_audience(objection, storage->audience);
}

static bool has_quantized_module(const model_loader *loader, const bool *is_quantized,
                                 const char *parameter) {
  for (size_t i = 0; i < loader->model->count; i++) {
    const model_weight *weight = &loader->weights[i];
    if (is_quantized[i] && weight->conversion != MODEL_CONVERSION_MERGE && weight->target &&
        model_ends_with(weight->target, parameter))
      return true;
  }
  return false;
}

static model_objection object_to_splits(const model_loader *loader, const model_storage *storage,
                                        const bool *is_quantized) {
  static const char text[] = "transformers cannot load this type of model in this layout, since "
                             "one of its rules that split a weight while loading then fails";
  const json_t *splits = own_renaming(loader)->splits;
  if (json_array_size(splits) == 0) return (model_objection){0};
  for (size_t i = 0; i < json_array_size(splits); i++)
    if (!has_quantized_module(loader, is_quantized, json_string_value(json_array_get(splits, i))))
      return certain(text);
  if (storage->method == MODEL_METHOD_FP8) return on_a_cpu(text);
  return storage->widens_on_load ? certain(text) : (model_objection){0};
}

/* Whether a dot or a part follows itself, as in "language_model.language_model". */
static bool stutters(const char *name) {
  if (strstr(name, "..")) return true;
  for (size_t length; name[length = strcspn(name, ".")]; name += length + 1)
    if (strspn(name, "0123456789") != length && strncmp(name, name + length + 1, length + 1) == 0)
      return true;
  return false;
}

/* transformers renames a tensor, and goes back to the stored name only if it knows that one. */
static model_objection object_to_names(const model_loader *loader, const model_storage *storage,
                                       const bool *is_quantized) {
  const model_checkpoint *model = loader->model;
  for (size_t i = 0; i < model->count; i++) {
    const char *name = model->tensors[i].name;
    if (is_quantized[i] && loader->weights[i].target && stutters(loader->weights[i].target) &&
        !stutters(name))
      return possible(
          "it was saved with save_original_format=False, so transformers would rename its "
          "quantized tensors twice");
    if (storage->method != MODEL_METHOD_FP8 || model->tensors[i].role != MODEL_ROLE_PLAIN ||
        !model_ends_with(name, ".scale") || strncmp(model->model_type, "inkling2", 8) == 0)
      continue;
    const char *identity = model_loader_identity(loader, name);
    if (!identity || !model_ends_with(name, identity))
      return certain("transformers takes its parameters named `scale` for the scales of blocks");
  }
  return (model_objection){0};
}

bool model_is_lost_beside_fp4(const model_loader *loader, const model_member *member) {
  model_weight weight = *model_loader_weight(loader, member);
  const bool has_values = member->role == MODEL_ROLE_PLAIN || member->role == MODEL_ROLE_CODES;
  if (!has_values || !model_ends_with(member->name, ".weight")) return false;
  if (!weight.name && model_loader_describe(loader, member->name, &weight, NULL) != FP8D_OK)
    return true;
  return weight.conversion && weight.conversion != MODEL_CONVERSION_MODULE_ROWS;
}

static model_objection object_to_lost_weights(const model_loader *loader,
                                              const bool *is_quantized) {
  for (size_t i = 0; i < loader->model->count; i++) {
    const model_member *member = &loader->model->tensors[i];
    if (is_quantized[i] || !model_is_lost_beside_fp4(loader, member)) continue;
    const char *text =
        model_text(loader->model, "beside FP4 experts, transformers cannot load the unquantized %s",
                   member->name);
    return certain(text ?: "beside FP4 experts, transformers cannot load an unquantized weight");
  }
  return (model_objection){0};
}

model_objection model_objection_to_model(const model_loader *loader, const model_storage *storage,
                                         const bool *is_quantized) {
  const bool widens_in_forward =
      storage->method == MODEL_METHOD_COMPRESSED_TENSORS && !storage->widens_on_load;
  model_objection objection = object_to_names(loader, storage, is_quantized);
  if (widens_in_forward && model_widens_to_bf16(&storage->scheme))
    objection = possible("transformers would widen its weights to bf16, whatever its dtype");
  if (widens_in_forward &&
      json_is_true(json_object_get(loader->architecture.own_class, "encodes_first")))
    objection = certain("in transformers, `generate` of an encoder-decoder fails unless "
                        "quantization_config has \"dequantize\": true");
  if (!objection.text && storage->has_fp4_experts)
    objection = object_to_lost_weights(loader, is_quantized);
  if (!objection.text) objection = object_to_splits(loader, storage, is_quantized);
  return for_audience(objection, storage->audience);
}

const char *model_objection_way_out(model_objection objection) {
  return objection.is_cpu_only ? "--loader vllm or --loader transformers-gpu" : "--loader vllm";
}
