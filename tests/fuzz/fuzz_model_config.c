/* config.json and the shard index. What is read must print, and read back as the same. */
#include <stdlib.h>
#include <string.h>

#include "models/architectures/architecture.h"
#include "models/document.h"
#include "models/index.h"
#include "models/layout.h"

static void check_round_trip(const json_t *root) {
  char *text = model_document_print(root);
  json_t *again;
  if (!text || model_document_parse(text, strlen(text), &again, NULL) != FP8D_OK) abort();
  if (!json_equal(root, again)) abort();
  json_decref(again);
  free(text);
}

static void check_index(json_t *root) {
  if (model_index_check(root, NULL) != FP8D_OK) return;
  json_t *names = model_index_shards(root);
  if (json_array_size(names) == 0) abort();
  for (size_t i = 0; i < json_array_size(names); i++) {
    const char *name = json_string_value(json_array_get(names, i));
    if (name[0] == '/' || strncmp(name, "../", 3) == 0 || strstr(name, "/../")) abort();
  }
  json_decref(names);
  json_decref(model_index_make(root, json_object_get(root, "weight_map"), 1));
}

static void check_layout(json_t *root) {
  static const char module[] = "model.layers.10.mlp.experts.3.gate_proj";
  model_layout layout;
  if (model_layout_read(&layout, root, NULL, NULL) == FP8D_OK) {
    const model_layout_group *group = model_layout_group_of(&layout, module);
    if (group && (group->tile.rows < 0 || group->tile.cols < 0)) abort();
    model_layout_skips(&layout, module);
  }
  model_layout_free(&layout);
  model_layout_erase(root);
  if (model_layout_read(&layout, root, NULL, NULL) != FP8D_OK || layout.method != MODEL_METHOD_NONE)
    abort();
  model_layout_free(&layout);
}

static void check_architecture(const json_t *root) {
  model_architecture architecture;
  if (model_architecture_find(&architecture, root, NULL) != FP8D_OK) abort();
  model_architecture_free(&architecture);
}

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size) {
  json_t *root;
  if (model_document_parse((const char *)data, size, &root, NULL) != FP8D_OK) return 0;
  check_round_trip(root);
  check_index(root);
  check_architecture(root);
  check_layout(root);
  json_decref(root);
  return 0;
}
