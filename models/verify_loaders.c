/* Holds a checkpoint against what its loaders will build from the config. */
#include <stdlib.h>

#include "models/experts.h"
#include "models/objections.h"
#include "models/selection.h"
#include "models/verify.h"

typedef struct examination {
  const model_loader *loader;
  model_layout *layout;
  model_verdict *verdict;
  model_audience audience;
  bool for_transformers; /* it has classes for this model, and reads this layout */
  /* transformers finds the FP8 modules of compressed-tensors by their whole names in its own class.
   */
  bool by_own_names;
  json_t *tallies; /* from the text of a problem to the array of the tensors that have it */
  fp8d_error *error;
} examination;

static fp8d_status object(const examination *e, const char *name, model_objection objection) {
  if (!objection.text || !objection.is_certain) return FP8D_OK;
  const char *text = model_text(e->loader->model, "%s (%s accepts that)", objection.text,
                                model_objection_way_out(objection));
  if (!text) return fp8_fail_memory(e->error);
  if (!json_object_get(e->tallies, text)) json_object_set_new(e->tallies, text, json_array());
  if (json_array_append_new(json_object_get(e->tallies, text), json_string_nocheck(name)))
    return fp8_fail_memory(e->error);
  return FP8D_OK;
}

static fp8d_status tally(const examination *e, const char *name, const char *text) {
  return object(e, name, (model_objection){text, .is_certain = true});
}

static model_storage storage_of(const examination *e, fp8_scheme scheme) {
  return (model_storage){e->audience, e->layout->method, e->layout->widens_on_load, scheme};
}

/* Gives the entry that skips the weight under any of its names, or NULL. */
static const char *skipped_by(const examination *e, const model_member *member) {
  const model_weight *weight = model_loader_weight(e->loader, member);
  const char *entry = model_layout_skips(e->layout, member->module);
  for (size_t i = 0; i < weight->module_count; i++)
    entry = model_layout_skips(e->layout, weight->modules[i]) ?: entry;
  return entry;
}

/* Whether an entry only begins the module's last part, as `mlp.gate` does `mlp.gate_proj`. */
static bool catches_by_accident(const char *entry, const char *module) {
  const char *at = strstr(module, entry);
  return at && at[strlen(entry)] != '\0' && at[strlen(entry)] != '.' &&
         !model_ends_with(entry, ".");
}

/* Gives the name under which transformers looks for `module` and would take it for quantized, or
 * NULL. */
static fp8d_status find_claimed(const examination *e, const char *module, const char **claimed) {
  const char *name =
      model_architecture_place(&e->loader->architecture, module, &e->loader->model->arena);
  if (!name) return fp8_fail_memory(e->error);
  const model_layout_group *group = model_layout_group_of(e->layout, name);
  const bool is_claimed = group && group->bits && !model_skip_list_has(&e->layout->skips[0], name);
  *claimed = is_claimed ? name : NULL;
  return FP8D_OK;
}

static bool takes_fp8_embedding(const examination *e, const model_member *member) {
  const model_layout_group *group = model_layout_group_of(e->layout, member->module);
  for (size_t i = 0; i < e->layout->group_count; i++)
    if (e->layout->groups[i].targets_embedding) return true;
  return e->layout->has_fp8_embeddings || (group && !group->targets_linear) ||
         strstr(member->name, "ngram_embedding");
}

static fp8d_status check_codes(const examination *e, const model_member *member) {
  const model_weight *weight = model_loader_weight(e->loader, member);
  const char *entry = skipped_by(e, member);
  if (entry && catches_by_accident(entry, member->module))
    model_note(&e->verdict->warnings,
               "%s: old versions of transformers skip it, for the entry \"%s\"", member->name,
               entry);
  else if (entry)
    model_note(&e->verdict->problems, "%s: it is FP%d, but the skip list's entry \"%s\" matches it",
               member->name, member->source.data->type->bits, entry);
  if (entry || member->fault || !weight->name || !e->for_transformers ||
      model_member_bands(e->loader->model, member))
    return FP8D_OK;
  if (model_member_is_matrix(member) && weight->kind == MODEL_KIND_OTHER)
    return takes_fp8_embedding(e, member)
               ? FP8D_OK
               : tally(e, member->name, "transformers reads scales only in Linear layers");
  if (model_loader_is_tied(e->loader, weight) && !e->layout->widens_on_load)
    return tally(e, member->name, "transformers ties it to another weight, but not its scale");
  float global = 1;
  if (member->source.global && model_is_merged_expert(e->loader, member))
    FP8_TRY(file_tensor_read_global(&member->source, &global, e->error));
  if (global != 1)
    return tally(e, member->name, "transformers ignores the tensor scales of experts");
  const file_entry *data = member->source.data;
  const model_storage storage = storage_of(e, member->source.scheme);
  return object(e, member->name,
                model_objection_to_weight(e->loader, &storage, weight, data->rank, data->shape));
}

/* Loaders of `fp8` leave heads and routers alone by themselves. What may not be a Linear weight
 * cannot be judged. */
static bool loaders_expect_codes(const examination *e, const model_member *member) {
  const model_weight *weight = model_loader_weight(e->loader, member);
  const model_layout_group *group = model_layout_group_of(e->layout, member->module);
  if (!group || !group->bits || !model_member_is_matrix(member)) return false;
  if (weight->rule)
    return e->layout->method == MODEL_METHOD_COMPRESSED_TENSORS &&
           strcmp(model_unwrapped(member->module), "lm_head") == 0;
  return model_kind_is_linear(weight->kind) && weight->kind != MODEL_KIND_F32;
}

static fp8d_status check_plain(const examination *e, const model_member *member) {
  const model_weight *weight = model_loader_weight(e->loader, member);
  model_notes *problems = &e->verdict->problems;
  const bool is_skipped = skipped_by(e, member),
             is_skipped_by_name = model_layout_skips(e->layout, member->name);
  const char *type = member->source.data->type->name;
  if (!is_skipped && loaders_expect_codes(e, member)) {
    model_note(problems, "%s: it is %s, but its module is not in the skip list%s", member->name,
               type, is_skipped_by_name ? ", only the tensor" : "");
    return FP8D_OK;
  }
  if (e->for_transformers && e->layout->method == MODEL_METHOD_COMPRESSED_TENSORS &&
      e->loader->architecture.facts.linear_experts && weight->kind == MODEL_KIND_EXPERTS)
    return tally(
        e, member->name,
        "under compressed-tensors, transformers reads these experts only as one matrix each");
  if (!e->by_own_names || !model_kind_is_linear(weight->kind) ||
      weight->conversion == MODEL_CONVERSION_MERGE)
    return FP8D_OK;
  for (size_t i = 0; i < weight->own_module_count; i++) {
    const char *claimed;
    FP8_TRY(find_claimed(e, weight->modules[i], &claimed));
    if (claimed && model_architecture_builds(&e->loader->architecture, claimed))
      model_note(problems, "%s: it is %s, but the skip list lacks %s, as transformers names it",
                 member->name, type, claimed);
  }
  return FP8D_OK;
}

/* A tied weight is left out of the files, but its module is built. */
static fp8d_status check_absent(const examination *e, json_t *present) {
  const model_checkpoint *model = e->loader->model;
  const model_architecture *architecture = &e->loader->architecture;
  for (const model_weight *w = e->loader->weights; w < e->loader->weights + model->count; w++)
    for (size_t i = 0; i < w->own_module_count; i++)
      if (json_object_set_new_nocheck(
              present, model_architecture_unwrap(architecture, w->modules[i]), json_null()))
        return fp8_fail_memory(e->error);
  const json_t *tied = json_object_get(architecture->own_class, "tied");
  for (size_t i = 0; e->by_own_names && !model->missing.count && i < json_array_size(tied); i++) {
    const char *module = json_string_value(json_array_get(tied, i)), *claimed;
    if (strchr(module, '#') ||
        json_object_get(present, model_architecture_unwrap(architecture, module)))
      continue;
    FP8_TRY(find_claimed(e, module, &claimed));
    if (json_is_false(json_object_get(model->config, "tie_word_embeddings")))
      model_note(&e->verdict->problems, "%s.weight is missing, and the config ties it to nothing",
                 module);
    else if (claimed)
      model_note(&e->verdict->problems,
                 "%s is tied to another weight, but is not in the skip list: transformers takes it "
                 "for quantized",
                 claimed);
  }
  return FP8D_OK;
}

/* `firsts` maps a group's key to its first weight, or to null once the group is reported. */
static fp8d_status check_groups(const examination *e, json_t *firsts) {
  const model_checkpoint *model = e->loader->model;
  for (size_t i = 0; !model->is_file && i < model->count; i++) {
    const model_member *member = &model->tensors[i];
    if (!model_member_is_matrix(member)) continue;
    const char *key = model_partner_key(e->loader, member);
    if (!key) return fp8_fail_memory(e->error);
    const json_t *place = json_object_get(firsts, key);
    if (!*key || json_is_null(place)) continue;
    const model_member *first = place ? &model->tensors[json_integer_value(place)] : member;
    const file_entry *a = first->source.data, *b = member->source.data;
    const bool mixed = fp8_is_fp8(a->dtype) != fp8_is_fp8(b->dtype) ||
                       fp8_is_fp4(a->dtype) != fp8_is_fp4(b->dtype);
    if (mixed)
      model_note(&e->verdict->problems, "%s is %s and %s is %s, but loaders fuse them", a->name,
                 a->type->name, b->name, b->type->name);
    if ((mixed || !place) &&
        json_object_set_new_nocheck(firsts, key, mixed ? json_null() : json_integer((json_int_t)i)))
      return fp8_fail_memory(e->error);
  }
  return FP8D_OK;
}

/* vLLM keeps one tensor scale for a fused matrix. `scales` maps its key to the first one's bits. */
static fp8d_status check_tensor_scales(const examination *e, json_t *scales) {
  model_checkpoint *model = e->loader->model;
  model_tally differing = {0};
  for (const model_member *m = model->tensors; m < model->tensors + model->count; m++) {
    if (!m->source.global || m->fault) continue;
    const char *key = model_fused_key(model, m->name);
    if (!key) return fp8_fail_memory(e->error);
    float scale;
    FP8_TRY(file_tensor_read_global(&m->source, &scale, e->error));
    const json_t *first = json_object_get(scales, key);
    if (first && json_integer_value(first) != fp8_bits(scale)) model_tally_add(&differing, m->name);
    if (*key && !first && json_object_set_new_nocheck(scales, key, json_integer(fp8_bits(scale))))
      return fp8_fail_memory(e->error);
  }
  model_note_tally(&e->verdict->problems, &differing,
                   "vLLM fuses it with a weight that has another tensor scale");
  return FP8D_OK;
}

/* An entry may also name a parent of modules, or a Linear that the files leave out. */
static void mark_other_modules(const examination *e) {
  const model_checkpoint *model = e->loader->model;
  const json_t *optional = e->loader->architecture.optional;
  model_layout_skips(e->layout, "lm_head");
  for (size_t i = 0; i < json_array_size(optional); i++) {
    char module[FP8D_MAX_NAME];
    snprintf(module, sizeof module, "%s", json_string_value(json_array_get(optional, i)));
    for (char *mark; (mark = strchr(module, '#'));) *mark = '0';
    model_layout_skips(e->layout, module);
  }
  for (size_t i = 0; i < model->count; i++) {
    const model_weight *weight = &e->loader->weights[i];
    for (size_t k = 0; k <= weight->module_count; k++) {
      char parent[FP8D_MAX_NAME];
      snprintf(parent, sizeof parent, "%s", k ? weight->modules[k - 1] : model->tensors[i].module);
      for (char *dot; (dot = strrchr(parent, '.'));) {
        *dot = '\0';
        model_layout_skips(e->layout, parent);
      }
    }
  }
}

static void check_unused_entries(const examination *e) {
  if (e->loader->model->missing.count) return; /* an entry may be for a tensor that is missing */
  mark_other_modules(e);
  const model_skip_list *lists = e->layout->skips;
  model_tally unused = {0};
  for (int k = 0; k < 2; k++) {
    for (size_t i = 0; i < lists[k].count; i++) {
      const model_skip_entry *entry = &lists[k].entries[i];
      const bool is_repeated = k == 1 && json_object_get(lists[0].places, entry->text);
      if (!entry->used && !is_repeated && !strstr(entry->text, ".mixer.") &&
          !model_is_class_name(entry->text))
        model_tally_add(&unused, entry->text);
    }
  }
  model_note_tally(&e->verdict->warnings, &unused, "in the skip list, but it matches no tensor");
}

static fp8d_status check_whole_model(const examination *e) {
  const model_checkpoint *model = e->loader->model;
  bool *is_quantized = calloc(model->count + 1, sizeof *is_quantized);
  if (!is_quantized) return fp8_fail_memory(e->error);
  for (size_t i = 0; i < model->count; i++)
    is_quantized[i] = model->tensors[i].role == MODEL_ROLE_CODES;
  model_storage storage = storage_of(e, (fp8_scheme){0});
  const model_layout_group *experts = model_layout_experts_group(e->layout);
  storage.has_fp4_experts = experts && experts->bits == 4;
  const model_objection objection = model_objection_to_model(e->loader, &storage, is_quantized);
  free(is_quantized);
  if (e->layout->is_uncompressed && !e->layout->widens_on_load)
    FP8_TRY(tally(e, model->config_name,
                  "transformers applies no scales unless quantization_status is \"compressed\""));
  return object(e, model->config_name, objection);
}

static fp8d_status examine(const examination *e, json_t *scratch) {
  const model_checkpoint *model = e->loader->model;
  for (const model_member *m = model->tensors; m < model->tensors + model->count; m++) {
    if (m->role == MODEL_ROLE_CODES) FP8_TRY(check_codes(e, m));
    if (m->role == MODEL_ROLE_PLAIN) FP8_TRY(check_plain(e, m));
    if (m->role == MODEL_ROLE_PACKED) model_layout_skips(e->layout, m->module);
  }
  if (e->for_transformers && e->verdict->quantized) FP8_TRY(check_whole_model(e));
  const char *text;
  json_t *names;
  json_object_foreach(e->tallies, text, names) {
    const model_tally all = {json_string_value(json_array_get(names, 0)), json_array_size(names)};
    model_note_tally(&e->verdict->problems, &all, text);
  }
  FP8_TRY(check_absent(e, scratch));
  json_object_clear(scratch);
  if (!model->is_file && e->audience != MODEL_FOR_TRANSFORMERS_GPU)
    FP8_TRY(check_tensor_scales(e, scratch));
  json_object_clear(scratch);
  check_unused_entries(e);
  return check_groups(e, scratch);
}

/* A loader gives a layer that has no tensor at all random weights, or fails. Some architectures
 * count their layers in other ways than the config's num_hidden_layers, so only gaps are sure. */
static void check_layer_numbers(const model_checkpoint *model, model_verdict *verdict) {
  static const char prefix[] = "model.layers.";
  enum { MOST_LAYERS = 4096 };
  bool is_present[MOST_LAYERS] = {false};
  long last = 0;
  for (size_t i = 0; i < model->count; i++) {
    const char *name = model->tensors[i].name;
    if (strncmp(name, prefix, sizeof prefix - 1) != 0) continue;
    const long number = strtol(name + sizeof prefix - 1, NULL, 10);
    if (number < 0 || number >= MOST_LAYERS) return;
    is_present[number] = true;
    last = fp8_max(last, number);
  }
  const json_int_t stated = json_integer_value(json_object_get(model->config, "num_hidden_layers"));
  for (long number = 0; number < last && number < stated; number++)
    if (!is_present[number])
      model_note(&verdict->problems, "%s%ld has no tensor, though a later layer has", prefix,
                 number);
}

fp8d_status model_verify_loaders(model_checkpoint *model, model_audience audience,
                                 model_verdict *verdict, fp8d_error *error) {
  model_loader loader;
  json_t *scratch = json_object();
  fp8d_status status = model_loader_open(&loader, model, error);
  examination e = {&loader,  &model->layout,           verdict,
                   audience, .tallies = json_object(), .error = error};
  const bool is_compressed = model->layout.method == MODEL_METHOD_COMPRESSED_TENSORS;
  e.for_transformers = audience != MODEL_FOR_VLLM && loader.architecture.is_known &&
                       (is_compressed || model->layout.method == MODEL_METHOD_FP8);
  e.by_own_names = e.for_transformers && loader.architecture.own_class && is_compressed &&
                   !model->layout.widens_on_load && !json_object_get(model->config, "auto_map");
  if (status == FP8D_OK && loader.architecture.is_known) check_layer_numbers(model, verdict);
  if (status == FP8D_OK) status = examine(&e, scratch);
  json_decref(e.tallies);
  json_decref(scratch);
  model_loader_close(&loader);
  return status;
}
