#include "fixture.h"

#include <fcntl.h>
#include <unistd.h>

#include "models/open.h"
#include "tests/support/daemon.h"

const char *server = "embedded";
test_process fp8;

void use_transport(int transport) {
  static test_daemon daemon;
  if (transport == 0) return;
  TEST_DAEMON(&daemon, "--listen", "127.0.0.1:0", "--device", "cpu");
  server = transport == 1 ? daemon.local : daemon.grpc;
}

void write_text(const char *path, const char *text) {
  ASSERT_OK(model_disk_make_parents(path, &test_error));
  test_write_file(path, text, strlen(text));
}

static void encode(float value, fp8d_dtype dtype, void *out) {
  const uint32_t bits = fp8_bits(value);
  const uint64_t stored = dtype == FP8D_F32    ? bits
                          : dtype == FP8D_BF16 ? bits >> 16
                                               : (uint64_t)value;
  memcpy(out, &stored, (size_t)fp8_dtype_bytes(dtype));
}

static float decode(const unsigned char *bytes, fp8d_dtype dtype) {
  if (fp8_is_fp8(dtype)) return fp8_decode(*bytes, fp8_format_of(dtype));
  if (dtype != FP8D_F32 && dtype != FP8D_BF16) return *bytes;
  uint32_t bits = 0;
  memcpy(&bits, bytes, (size_t)fp8_dtype_bytes(dtype));
  return fp8_from_bits(dtype == FP8D_F32 ? bits : bits << 16);
}

static int64_t elements_of(const spec *s) {
  int64_t elements = 1;
  for (const int64_t *size = s->shape; *size; size++) elements *= *size;
  return elements;
}

static void write_data(FILE *file, const spec *s) {
  const fp8d_dtype dtype = fp8_dtype_by_safetensors(s->dtype)->dtype;
  const int64_t width = fp8_dtype_bytes(dtype), elements = elements_of(s);
  if (s->sparse) {
    fseeko(file, elements * width, SEEK_CUR);
    return;
  }
  if (s->text) {
    fputs(s->text, file);
    return;
  }
  uint64_t seed = 0;
  for (const char *c = s->name; *c; c++) seed = 131 * seed + (unsigned char)*c;
  for (int64_t i = 0; i < elements; i++) {
    const uint64_t random = test_random(&seed);
    const float drawn =
        fp8_is_float(dtype) ? (float)(int32_t)random * 0x1p-34F : (float)(random % 0x7F);
    char bytes[8];
    encode(s->value != 0 ? s->value : drawn, dtype, bytes);
    fwrite_unlocked(bytes, 1, (size_t)width, file);
  }
}

void make_file(const char *path, const spec *specs, int shard) {
  json_t *header = json_object();
  json_int_t offset = 0;
  for (const spec *s = specs; s->name; s++) {
    if (s->shard != shard) continue;
    json_t *shape = json_array();
    for (const int64_t *size = s->shape; *size; size++)
      json_array_append_new(shape, json_integer(*size));
    const json_int_t end = offset + elements_of(s) * fp8_dtype_by_safetensors(s->dtype)->bits / 8;
    json_object_set_new(
        header, s->name,
        json_pack("{ss so s[II]}", "dtype", s->dtype, "shape", shape, "data_offsets", offset, end));
    offset = end;
  }
  char *text = json_dumps(header, JSON_COMPACT);
  const uint64_t length = strlen(text) | 1; /* an odd length aligns nothing */
  FILE *file = fopen(path, "wb");
  ck_assert_ptr_nonnull(file);
  fwrite(&length, sizeof length, 1, file);
  fprintf(file, "%-*s", (int)length, text);
  for (const spec *s = specs; s->name; s++)
    if (s->shard == shard) write_data(file, s);
  fclose(file);
  ck_assert_int_eq(truncate(path, (off_t)(8 + length) + offset), 0);
  free(text);
  json_decref(header);
}

void make_model(const char *directory, const char *config, const spec *specs) {
  write_text(model_path_of(directory, "config.json").text, config);
  int shards = 1;
  for (const spec *s = specs; s->name; s++) shards = (int)fp8_max(shards, s->shard + 1);
  json_t *map = json_object();
  for (int shard = 0; shard < shards; shard++) {
    char name[64] = "model.safetensors";
    if (shards > 1)
      snprintf(name, sizeof name, "model-%05d-of-%05d.safetensors", shard + 1, shards);
    make_file(model_path_of(directory, name).text, specs, shard);
    for (const spec *s = specs; s->name; s++)
      if (s->shard == shard) json_object_set_new(map, s->name, json_string(name));
  }
  json_t *index = json_pack("{so}", "weight_map", map);
  if (shards > 1)
    json_dump_file(index, model_path_of(directory, "model.safetensors.index.json").text, 0);
  json_decref(index);
}

void make_llama(const char *directory) {
  make_model(directory, LLAMA,
             SPECS({"model.embed_tokens.weight", "BF16", {64, 128}},
                   {LAYER "input_layernorm.weight", "BF16", {128}},
                   {LAYER "self_attn.q_proj.weight", "BF16", {128, 128}},
                   {LAYER "self_attn.q_proj.bias", "BF16", {128}},
                   {LAYER "self_attn.k_proj.weight", "BF16", {64, 128}, .shard = 1},
                   {LAYER "self_attn.v_proj.weight", "BF16", {64, 128}, .shard = 1},
                   {LAYER "self_attn.o_proj.weight", "BF16", {128, 128}, .shard = 1},
                   {LAYER "mlp.gate_proj.weight", "BF16", {256, 128}, .shard = 2},
                   {LAYER "mlp.up_proj.weight", "BF16", {256, 128}, .shard = 2},
                   {LAYER "mlp.down_proj.weight", "BF16", {128, 256}, .shard = 2}));
  write_text(model_path_of(directory, "tokenizer.json").text, "{\"tokens\": []}");
}

/* Close the model afterwards. */
static const file_entry *locate(model_checkpoint *model, const char *path, const char *name) {
  ASSERT_OK(model_open(model, path, &test_error));
  const model_member *member = model_find(model, name, "");
  return member ? member->source.data : NULL;
}

float *read_values(const char *path, const char *name, int64_t first, int64_t count) {
  model_checkpoint model;
  const file_entry *entry = locate(&model, path, name);
  ck_assert_msg(entry, "%s has no %s", path, name);
  const int64_t width = fp8_dtype_bytes(entry->dtype);
  unsigned char *bytes = malloc((size_t)count * 4);
  float *values = calloc((size_t)count, sizeof *values);
  ASSERT_OK(file_entry_read(entry, first * width, bytes, count * width, &test_error));
  for (int64_t i = 0; i < count; i++) values[i] = decode(bytes + i * width, entry->dtype);
  free(bytes);
  model_close(&model);
  return values;
}

float value_at(const char *path, const char *name, int64_t index) {
  float *values = read_values(path, name, index, 1);
  const float value = *values;
  free(values);
  return value;
}

void poke(const char *path, const char *name, int64_t index, float value) {
  model_checkpoint model;
  const file_entry *entry = locate(&model, path, name);
  ck_assert_msg(entry, "%s has no %s", path, name);
  const int64_t width = fp8_dtype_bytes(entry->dtype);
  char bytes[8];
  encode(value, entry->dtype, bytes);
  const int fd = open(entry->file->path, O_WRONLY);
  ck_assert_int_eq(pwrite(fd, bytes, (size_t)width, entry->offset + index * width), width);
  close(fd);
  model_close(&model);
}

const char *type_of(const char *path, const char *name) {
  static char text[256];
  model_checkpoint model;
  const file_entry *entry = locate(&model, path, name);
  snprintf(text, sizeof text, "%s%s", entry ? entry->type->safetensors : "absent",
           entry ? file_entry_shape(entry).text : "");
  model_close(&model);
  return text;
}

void set_json(const char *file, const char *path, const char *text) {
  json_t *root = json_load_file(file, 0, NULL), *holder = root;
  for (const char *dot; (dot = strchr(path, '.')); path = dot + 1)
    holder = json_object_getn(holder, path, (size_t)(dot - path));
  ck_assert_int_eq(text ? json_object_set_new(holder, path, json_loads(text, JSON_DECODE_ANY, NULL))
                        : json_object_del(holder, path),
                   0);
  ck_assert_int_eq(json_dump_file(root, file, 0), 0);
  json_decref(root);
}

const char *json_at(const char *file, const char *path) {
  static char text[8192];
  json_t *root = json_load_file(file, 0, NULL), *value = root;
  ck_assert_msg(root, "%s is not JSON", file);
  for (size_t length; *path; path += length + (path[length] == '.')) {
    length = strcspn(path, ".");
    value = json_object_getn(value, path, length);
  }
  strcpy(text, "absent");
  if (value) text[json_dumpb(value, text, sizeof text - 1, JSON_COMPACT | JSON_ENCODE_ANY)] = '\0';
  json_decref(root);
  return text;
}

json_t *printed(void) {
  static json_t *all;
  if (!all) all = json_array();
  json_t *report = json_loads(fp8.out, 0, NULL);
  ck_assert_msg(report, "not JSON: %.1000s", fp8.out);
  json_array_append_new(all, report);
  return report;
}

json_t *printed_tensor(const char *name) {
  const json_t *tensors = json_object_get(printed(), "tensors");
  for (size_t i = 0; i < json_array_size(tensors); i++) {
    json_t *tensor = json_array_get(tensors, i);
    if (strcmp(json_string_value(json_object_get(tensor, "name")), name) == 0) return tensor;
  }
  ck_abort_msg("%s is not in the report", name);
}

double figure(const json_t *object, const char *key) {
  ck_assert_msg(json_is_number(json_object_get(object, key)), "%s is not a number", key);
  return json_number_value(json_object_get(object, key));
}

void assert_same_files(const char *a, const char *b) {
  test_process diff;
  ck_assert_msg(TEST_RUN(&diff, "/usr/bin/diff", "-r", a, b) == 0, "%.1000s%.1000s", diff.out,
                diff.err);
}
