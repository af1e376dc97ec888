#include "models/layout.h"

#include <stdlib.h>
#include <string.h>

#include "core/tensor.h"
#include "models/document.h"

/* Where a quantization_config may lie: at the top, or with the language model. */
static const char *const holders[] = {NULL, "text_config", "language_config", "llm_config"};
static const char *const keys[] = {"quantization_config", "compression_config"};
enum { KEYS = sizeof keys / sizeof *keys, PLACES = KEYS * (sizeof holders / sizeof *holders) };

static json_t *holder_of(const json_t *config, size_t place) {
  return holders[place / KEYS] ? json_object_get(config, holders[place / KEYS]) : (json_t *)config;
}

static const json_t *find_section(const json_t *config) {
  for (size_t place = 0; place < PLACES; place++) {
    const json_t *section = json_object_get(holder_of(config, place), keys[place % KEYS]);
    if (json_object_size(section) > 0) return section;
  }
  return NULL;
}

void model_layout_erase(json_t *config) {
  for (size_t place = 0; place < PLACES; place++)
    json_object_del(holder_of(config, place), keys[place % KEYS]);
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
  else if (strcmp(strategy, "group") != 0)
    return fp8_fail(error, FP8D_UNSUPPORTED, "FP8 weights by \"%s\" are not supported", strategy);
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
    fp8d_tile tile;
  } presets[] = {{"FP8", FP8D_TILE_TENSOR},
                 {"FP8_DYNAMIC", FP8D_TILE_ROW},
                 {"FP8_BLOCK", FP8D_TILE_BLOCK},
                 {"MXFP8", FP8D_TILE_MX},
                 {"MXFP8A16", FP8D_TILE_MX}};
  for (size_t i = 0; i < sizeof presets / sizeof *presets; i++) {
    if (strcasecmp(name, presets[i].name) != 0) continue;
    group->is_fp8 = true;
    group->tile = presets[i].tile;
  }
}

static fp8d_status read_group(const char *name, const json_t *spec, model_layout_group *group,
                              fp8d_error *error) {
  const json_t *targets = json_is_array(spec) ? spec : json_object_get(spec, "targets");
  FP8_TRY(model_skip_list_init(&group->targets, targets, false, error));
  group->targets_linear = json_object_get(group->targets.places, "Linear") != NULL;
  if (json_is_array(spec)) read_preset(name, group);

  const json_t *inputs = json_object_get(spec, "input_activations");
  group->static_inputs = json_is_false(json_object_get(inputs, "dynamic"));
  const json_t *weights = json_object_get(spec, "weights");
  const json_t *bits = json_object_get(weights, "num_bits");
  if (strcasecmp(model_document_text(weights, "type", "int"), "float") != 0 ||
      (bits && json_integer_value(bits) != 8))
    return FP8D_OK;
  if (json_is_false(json_object_get(weights, "symmetric")))
    return fp8_fail(error, FP8D_UNSUPPORTED, "FP8 weights with zero points are not supported");
  group->is_fp8 = true;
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
  group->targets_linear = group->is_fp8 = true;
  group->static_inputs = !strcmp(model_document_text(section, "activation_scheme", ""), "static");
  layout->pow2 = !strcmp(model_document_text(section, "scale_fmt", ""), "ue8m0");
  if (!is_set(json_object_get(section, "weight_block_size"))) return FP8D_OK;
  return read_block(section, "weight_block_size", &group->tile, error);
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
  FP8_TRY(read_skip_list(&layout->skips[0], section, "modules_to_not_convert", true, error));
  return read_skip_list(&layout->skips[1], section, "ignored_layers", !layout->skips[0].count,
                        error);
}

static fp8d_status read_section(model_layout *layout, const json_t *section, fp8d_error *error) {
  json_t *groups = json_object_get(section, "config_groups");
  layout->groups = calloc(json_object_size(groups) + 1, sizeof *layout->groups);
  if (!layout->groups) return fp8_fail_memory(error);

  const char *name = layout->method_name = model_document_text(section, "quant_method", "unnamed");
  layout->method = MODEL_METHOD_OTHER;
  if (!strcmp(name, "compressed-tensors") || !strcmp(name, "compressed_tensors")) {
    layout->method = MODEL_METHOD_COMPRESSED_TENSORS;
    FP8_TRY(read_compressed(layout, groups, error));
  } else if (!strcmp(name, "fp8") || !strcmp(name, "mxfp8")) {
    layout->method = MODEL_METHOD_FP8;
    FP8_TRY(read_fp8(layout, section, error));
  }
  return read_skip_lists(layout, section, error);
}

fp8d_status model_layout_read(model_layout *layout, const json_t *config, fp8d_error *error) {
  *layout = (model_layout){.method_name = "none"};
  const json_t *section = find_section(config);
  const fp8d_status status = section ? read_section(layout, section, error) : FP8D_OK;
  if (status != FP8D_OK) fp8_error_prefix(error, "config.json: quantization_config");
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

const model_layout_group *model_layout_group_of(model_layout *layout, const char *module) {
  const model_layout_group *by_class = NULL;
  for (size_t i = 0; i < layout->group_count; i++) {
    model_layout_group *group = &layout->groups[i];
    if (model_skip_list_match(&group->targets, module)) return group;
    if (group->targets_linear && !by_class) by_class = group;
  }
  return by_class;
}
