#include "models/layout.h"

#include <stdlib.h>
#include <string.h>

#include "core/tensor.h"
#include "models/document.h"
#include "models/layout_keys.h"

/* Where a quantization_config may lie: at the top, or with the language model. */
static const char *const holders[] = {NULL, "text_config", "language_config", "llm_config"};
static const char *const keys[] = {"quantization_config", "compression_config", "quantization"};
enum { KEYS = sizeof keys / sizeof *keys, PLACES = KEYS * (sizeof holders / sizeof *holders) };

static json_t *holder_of(const json_t *config, size_t place) {
  return holders[place / KEYS] ? json_object_get(config, holders[place / KEYS]) : (json_t *)config;
}

static json_t *section_at(const json_t *config, size_t place) {
  json_t *section = json_object_get(holder_of(config, place), keys[place % KEYS]);
  const bool is_mistrals =
      json_object_get(section, "qformat_weight") || json_object_get(section, "quant_method");
  return strcmp(keys[place % KEYS], "quantization") != 0 || is_mistrals ? section : NULL;
}

/* ModelOpt wraps its settings in one more object, and may leave them to its own file. */
json_t *model_layout_section(const json_t *config, const json_t *side_config) {
  json_t *section = NULL, *side = json_object_get(side_config, "quantization");
  for (size_t place = 0; place < PLACES && json_object_size(section) == 0; place++)
    section = section_at(config, place);
  if (json_object_size(section) == 0) return json_object_size(side) ? side : NULL;
  json_t *inner = json_object_get(section, "quantization");
  if (json_object_get(inner, "quant_algo")) return inner;
  const bool is_modelopt = !strcmp(model_document_text(section, "quant_method", ""), "modelopt");
  const bool is_whole =
      json_object_get(section, "quant_algo") &&
      (json_object_get(section, "quantized_layers") || !json_object_get(side, "quantized_layers"));
  return is_modelopt && !is_whole && side ? side : section;
}

bool model_layout_copy(json_t *config, const json_t *from) {
  for (size_t place = 0; place < PLACES; place++) {
    const json_t *section = section_at(from, place);
    json_t *holder = holder_of(config, place);
    if (section && json_object_set_new(json_is_object(holder) ? holder : config, keys[place % KEYS],
                                       json_deep_copy(section)))
      return false;
  }
  return true;
}

void model_layout_erase(json_t *config) {
  for (size_t place = 0; place < PLACES; place++)
    if (section_at(config, place)) json_object_del(holder_of(config, place), keys[place % KEYS]);
}

static bool is_set(const json_t *value) { return value && !json_is_null(value); }
static bool is_extent(json_int_t size) { return size > 0 && size <= FP8_MAX_ELEMENTS; }

/* [128, 128], or "128x128" from early versions of compressed-tensors. */
static fp8d_status read_block(const json_t *object, const char *key, fp8d_tile *tile,
                              fp8d_error *error) {
  const json_t *value = json_object_get(object, key);
  *tile = (fp8d_tile){json_integer_value(json_array_get(value, 0)),
                      json_integer_value(json_array_get(value, 1))};
  if (json_is_string(value)) {
    char *end;
    tile->rows = strtoll(json_string_value(value), &end, 10);
    tile->cols = *end == 'x' ? strtoll(end + 1, NULL, 10) : 0;
  }
  if (json_array_size(value) <= 2 && is_extent(tile->rows) && is_extent(tile->cols)) return FP8D_OK;
  return fp8_fail(error, FP8D_BAD_FILE, "%s must be two positive integers", key);
}

static fp8d_status read_strategy(const json_t *weights, fp8d_tile *tile, fp8d_error *error) {
  const json_int_t size = json_integer_value(json_object_get(weights, "group_size"));
  const char *implied = size > 0 ? "group" : size == -1 ? "channel" : "tensor";
  const char *strategy = model_document_text(weights, "strategy", implied);
  if (strcmp(strategy, "block") == 0) return read_block(weights, "block_structure", tile, error);
  if (strcmp(strategy, "tensor") == 0)
    *tile = (fp8d_tile)FP8D_TILE_TENSOR;
  else if (strcmp(strategy, "channel") == 0)
    *tile = (fp8d_tile)FP8D_TILE_ROW;
  else if (!model_has_word("group tensor_group", strategy, strlen(strategy)))
    return fp8_fail(error, FP8D_UNSUPPORTED, "weights by \"%s\" are not supported", strategy);
  else if (is_extent(size))
    *tile = (fp8d_tile){1, size};
  else
    return fp8_fail(error, FP8D_BAD_FILE, "group_size must be a positive integer");
  return FP8D_OK;
}

/* A group may be just a preset's name and its targets. */
static void read_preset(const char *name, model_layout_group *group) {
  static const struct {
    const char *name;
    int32_t bits;
    fp8d_tile tile;
  } presets[] = {{"FP8", 8, FP8D_TILE_TENSOR},      {"FP8_DYNAMIC", 8, FP8D_TILE_ROW},
                 {"FP8_BLOCK", 8, FP8D_TILE_BLOCK}, {"MXFP8", 8, FP8D_TILE_MX},
                 {"MXFP8A16", 8, FP8D_TILE_MX},     {"NVFP4", 4, FP8D_TILE_NV},
                 {"NVFP4A16", 4, FP8D_TILE_NV},     {"MXFP4", 4, FP8D_TILE_MX},
                 {"MXFP4A16", 4, FP8D_TILE_MX}};
  for (size_t i = 0; i < sizeof presets / sizeof *presets; i++) {
    if (strcasecmp(name, presets[i].name) != 0) continue;
    group->bits = presets[i].bits;
    group->tile = presets[i].tile;
  }
}

static fp8d_status read_group(const char *name, const json_t *spec, model_layout_group *group,
                              fp8d_error *error) {
  const json_t *targets = json_is_array(spec) ? spec : json_object_get(spec, "targets");
  FP8_TRY(model_skip_list_init(&group->targets, targets, false, error));
  group->targets_linear = json_object_get(group->targets.places, "Linear") != NULL;
  group->targets_embedding = json_object_get(group->targets.places, "Embedding") != NULL;
  if (json_is_array(spec)) read_preset(name, group);

  const json_t *inputs = json_object_get(spec, "input_activations");
  group->static_inputs = json_is_false(json_object_get(inputs, "dynamic")) ||
                         strcmp(model_document_text(inputs, "dynamic", ""), "local") == 0;
  const json_t *weights = json_object_get(spec, "weights");
  const json_t *stated_bits = json_object_get(weights, "num_bits");
  const json_int_t bits = stated_bits ? json_integer_value(stated_bits) : 8;
  if (strcasecmp(model_document_text(weights, "type", "int"), "float") != 0 ||
      (bits != 8 && bits != 4))
    return FP8D_OK;
  if (json_is_false(json_object_get(weights, "symmetric")))
    return fp8_fail(error, FP8D_UNSUPPORTED, "float weights with zero points are not supported");
  group->bits = (int32_t)bits;
  return read_strategy(weights, &group->tile, error);
}

static fp8d_status read_compressed(model_layout *layout, json_t *groups, fp8d_error *error) {
  const char *name;
  json_t *spec;
  json_object_foreach(groups, name, spec) {
    const fp8d_status status =
        read_group(name, spec, &layout->groups[layout->group_count++], error);
    if (status == FP8D_OK) continue;
    fp8_error_prefix(error, "%s", name);
    return status;
  }
  return FP8D_OK;
}

static fp8d_status read_fp8(model_layout *layout, const json_t *section, fp8d_error *error) {
  model_layout_group *group = &layout->groups[layout->group_count++];
  group->targets_linear = true;
  group->bits = 8;
  group->static_inputs = !strcmp(model_document_text(section, "activation_scheme", ""), "static");
  layout->pow2 = !strcmp(model_document_text(section, "scale_fmt", ""), "ue8m0");
  layout->has_fp8_embeddings = json_array_size(json_object_get(section, "modules_to_convert")) > 0;
  if (strcmp(layout->method_name, "mxfp8") == 0) group->tile = (fp8d_tile)FP8D_TILE_MX;
  if (!is_set(json_object_get(section, "weight_block_size"))) return FP8D_OK;
  return read_block(section, "weight_block_size", &group->tile, error);
}

/* The `quantization` of Mistral's params.json. */
static fp8d_status read_mistral(model_layout *layout, const json_t *section, fp8d_error *error) {
  model_layout_group *group = &layout->groups[layout->group_count++];
  group->targets_linear = true;
  group->bits = 8;
  group->static_inputs = !strcmp(model_document_text(section, "qscheme_act", "TENSOR"), "TENSOR");
  layout->pow2 = json_is_true(json_object_get(section, "use_ue8m0_for_qscales"));
  if (strcmp(model_document_text(section, "qscheme_weight", ""), "BLOCK") != 0) return FP8D_OK;
  group->tile = (fp8d_tile){json_integer_value(json_object_get(section, "block_size_out")),
                            json_integer_value(json_object_get(section, "block_size_in"))};
  if (is_extent(group->tile.rows) && is_extent(group->tile.cols)) return FP8D_OK;
  return fp8_fail(error, FP8D_BAD_FILE, "block_size_out and block_size_in must be positive");
}

/* A layout of ModelOpt has a group for each of its algorithms, in this order. */
static const struct {
  const char *name;
  int64_t bits;
  fp8d_tile tile;
  bool static_inputs;
} algorithms[] = {{"FP8", 8, FP8D_TILE_TENSOR, true},
                  {"W8A16_FP8", 8, FP8D_TILE_TENSOR},
                  {"FP8_PER_CHANNEL_PER_TOKEN", 8, FP8D_TILE_ROW},
                  {"FP8_PB_WO", 8, FP8D_TILE_BLOCK},
                  {"FP8_BLOCK_SCALES", 8, FP8D_TILE_BLOCK},
                  {"MXFP8", 8, FP8D_TILE_MX},
                  {"NVFP4", 4, FP8D_TILE_NV, true},
                  {"W4A16_NVFP4", 4, FP8D_TILE_NV}};
enum { ALGORITHMS = sizeof algorithms / sizeof *algorithms };

static model_layout_group *algorithm_of(const model_layout *layout, const json_t *settings) {
  const char *name = model_document_text(settings, "quant_algo", "");
  for (size_t i = 0; i < ALGORITHMS; i++)
    if (strcasecmp(name, algorithms[i].name) == 0) return &layout->groups[i];
  return NULL;
}

static void read_modelopt(model_layout *layout, const json_t *section) {
  for (size_t i = 0; i < ALGORITHMS; i++)
    layout->groups[layout->group_count++] =
        (model_layout_group){.bits = (int32_t)algorithms[i].bits,
                             .static_inputs = algorithms[i].static_inputs,
                             .tile = algorithms[i].tile};
  model_layout_group *group = algorithm_of(layout, section);
  layout->algorithms = json_object_get(section, "quantized_layers");
  if (group) group->targets_linear = true;
  if (!group && !layout->algorithms)
    fp8_error_set(&layout->unreadable, FP8D_UNSUPPORTED,
                  "ModelOpt's quant_algo \"%s\" is not supported",
                  model_document_text(section, "quant_algo", ""));
}

static fp8d_status read_skip_list(model_skip_list *list, const json_t *section, const char *key,
                                  bool by_prefix, fp8d_error *error) {
  const json_t *names = json_object_get(section, key);
  if (is_set(names) && !json_is_array(names))
    return fp8_fail(error, FP8D_BAD_FILE, "%s must be a list", key);
  const fp8d_status status = model_skip_list_init(list, names, by_prefix, error);
  if (status != FP8D_OK) fp8_error_prefix(error, "%s", key);
  return status;
}

/* vLLM matches ignored_layers exactly. transformers takes that list only if its own is absent. */
static fp8d_status read_skip_lists(model_layout *layout, const json_t *section, fp8d_error *error) {
  if (layout->method == MODEL_METHOD_COMPRESSED_TENSORS)
    return read_skip_list(&layout->skips[0], section, "ignore", false, error);
  if (layout->method == MODEL_METHOD_MODELOPT)
    return read_skip_list(&layout->skips[0], section,
                          json_object_get(section, "ignore") ? "ignore" : "exclude_modules", true,
                          error);
  FP8_TRY(read_skip_list(&layout->skips[0], section, "modules_to_not_convert", true, error));
  return read_skip_list(&layout->skips[1], section, "ignored_layers", !layout->skips[0].count,
                        error);
}

static fp8d_status read_section(model_layout *layout, const json_t *section, fp8d_error *error) {
  json_t *groups = json_object_get(section, "config_groups");
  layout->groups = calloc(json_object_size(groups) + ALGORITHMS, sizeof *layout->groups);
  if (!layout->groups) return fp8_fail_memory(error);

  const char *name = layout->method_name = model_document_text(section, "quant_method", "unnamed");
  layout->method = MODEL_METHOD_OTHER;
  model_layout_check_keys(section, &layout->unreadable);
  if (!strcmp(name, "compressed-tensors") || !strcmp(name, "compressed_tensors")) {
    layout->method = MODEL_METHOD_COMPRESSED_TENSORS;
    layout->widens_on_load = json_is_true(json_object_get(section, "dequantize")) ||
                             json_is_false(json_object_get(section, "run_compressed"));
    const json_t *cache = json_object_get(section, "kv_cache_scheme");
    layout->has_kv_scales = is_set(cache) && !json_is_true(json_object_get(cache, "dynamic"));
    layout->is_uncompressed =
        strcmp(model_document_text(section, "quantization_status", ""), "compressed") != 0;
    FP8_TRY(read_compressed(layout, groups, error));
  } else if (!strcmp(name, "fp8") || !strcmp(name, "mxfp8")) {
    layout->method = MODEL_METHOD_FP8;
    FP8_TRY(read_fp8(layout, section, error));
  } else if (!strcmp(name, "mxfp4")) {
    layout->method = MODEL_METHOD_MXFP4;
  } else if (json_object_get(section, "qformat_weight")) {
    layout->method = MODEL_METHOD_FP8;
    layout->method_name = "fp8";
    FP8_TRY(read_mistral(layout, section, error));
  } else if (json_object_get(section, "quant_algo")) {
    layout->method = MODEL_METHOD_MODELOPT;
    layout->method_name = "modelopt";
    read_modelopt(layout, section);
  } else if (!model_has_word("fbgemm_fp8 quark", name, strlen(name))) {
    fp8_error_set(&layout->unreadable, FP8D_UNSUPPORTED,
                  "its quant_method \"%s\" is not supported; use the original model, or dequantize "
                  "it first with the tool that made it",
                  name);
  }
  return read_skip_lists(layout, section, error);
}

fp8d_status model_layout_read(model_layout *layout, const json_t *config, const json_t *side_config,
                              fp8d_error *error) {
  *layout = (model_layout){.method_name = "none"};
  const json_t *section = model_layout_section(config, side_config);
  const fp8d_status status = section ? read_section(layout, section, error) : FP8D_OK;
  if (status != FP8D_OK) fp8_error_prefix(error, "quantization_config");
  return status;
}

void model_layout_free(model_layout *layout) {
  for (size_t i = 0; i < layout->group_count; i++) model_skip_list_free(&layout->groups[i].targets);
  free(layout->groups);
  model_skip_list_free(&layout->skips[0]);
  model_skip_list_free(&layout->skips[1]);
}

const char *model_layout_skips(model_layout *layout, const char *module) {
  const char *first = model_skip_list_match(&layout->skips[0], module);
  const char *second = model_skip_list_match(&layout->skips[1], module);
  return first ? first : second;
}

/* ModelOpt names a layer's experts by their parent. */
static const json_t *settings_of(const json_t *by_module, const char *module) {
  for (size_t length = strlen(module); length > 0;) {
    const json_t *settings = json_object_getn(by_module, module, length);
    if (settings) return settings;
    while (length > 0 && module[--length] != '.') continue;
  }
  return NULL;
}

const model_layout_group *model_layout_group_of(model_layout *layout, const char *module) {
  if (layout->algorithms) return algorithm_of(layout, settings_of(layout->algorithms, module));
  const model_layout_group *by_class = NULL;
  for (size_t i = 0; i < layout->group_count; i++) {
    model_layout_group *group = &layout->groups[i];
    if (model_skip_list_match(&group->targets, module)) return group;
    if (group->targets_linear && !by_class) by_class = group;
  }
  return by_class;
}

const model_layout_group *model_layout_experts_group(const model_layout *layout) {
  if (layout->method != MODEL_METHOD_COMPRESSED_TENSORS || !layout->group_count) return NULL;
  const model_layout_group *by_name = NULL;
  for (const model_layout_group *g = layout->groups; g < layout->groups + layout->group_count;
       g++) {
    for (size_t i = 0; i < g->targets.count; i++) {
      const char *target = g->targets.entries[i].text;
      const bool is_expression = strncmp(target, "re:", strlen("re:")) == 0;
      if (is_expression && strstr(target, "experts")) return g;
      if (!is_expression && !by_name) by_name = g;
    }
  }
  return by_name ?: layout->groups;
}
