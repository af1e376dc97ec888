/* A small file with the names, shapes and spread of a Llama's weights. It uses no library
 * mathematics, so a seed gives the same bytes everywhere. */
#include <stdio.h>

#include "client/cli/tensors.h"
#include "files/writer.h"

enum { HIDDEN = 384, KEYS = 128, WIDE = 1024, WORDS = 2048, LAYERS = 2, MAX_TENSORS = 32 };

typedef struct sample {
  cli *c;
  file_writer *writer;
  const file_entry *entries[MAX_TENSORS];
  size_t count;
  uint64_t state;
} sample;

/* SplitMix64. */
static uint64_t next_random(uint64_t *state) {
  uint64_t z = *state += 0x9E3779B97F4A7C15U;
  z = (z ^ z >> 30) * 0xBF58476D1CE4E5B9U;
  z = (z ^ z >> 27) * 0x94D049BB133111EBU;
  return z ^ z >> 31;
}

/* A sum of four uniform numbers: bell-shaped, with variance 1. */
static float next_normal(uint64_t *state) {
  const uint64_t bits = next_random(state);
  const int sum =
      (uint16_t)bits + (uint16_t)(bits >> 16) + (uint16_t)(bits >> 32) + (uint16_t)(bits >> 48);
  return (float)(sum - 131070) / 37837.0F;
}

/* With `rows` of 0, a vector. */
static fp8d_status add(sample *s, const char *name, fp8d_dtype dtype, int64_t rows, int64_t cols) {
  const int64_t shape[] = {rows, cols};
  return file_writer_add(s->writer, name, fp8_dtype_info_of(dtype), rows ? 2 : 1, shape + !rows,
                         &s->entries[s->count++], &s->c->error);
}

static fp8d_status add_model(sample *s) {
  static const struct {
    const char *name;
    int64_t rows, cols;
  } modules[] = {{"input_layernorm", 0, HIDDEN},       {"self_attn.q_proj", HIDDEN, HIDDEN},
                 {"self_attn.k_proj", KEYS, HIDDEN},   {"self_attn.v_proj", KEYS, HIDDEN},
                 {"self_attn.o_proj", HIDDEN, HIDDEN}, {"post_attention_layernorm", 0, HIDDEN},
                 {"mlp.gate_proj", WIDE, HIDDEN},      {"mlp.up_proj", WIDE, HIDDEN},
                 {"mlp.down_proj", HIDDEN, WIDE}};
  FP8_TRY(add(s, "model.embed_tokens.weight", FP8D_BF16, WORDS, HIDDEN));
  for (int layer = 0; layer < LAYERS; layer++)
    for (size_t i = 0; i < sizeof modules / sizeof *modules; i++) {
      char name[80];
      snprintf(name, sizeof name, "model.layers.%d.%s.weight", layer, modules[i].name);
      FP8_TRY(add(s, name, FP8D_BF16, modules[i].rows, modules[i].cols));
    }
  return add(s, "model.norm.weight", FP8D_BF16, 0, HIDDEN);
}

/* Rows differ in spread, and a few columns stand far out, as in trained weights. */
static fp8d_status fill(sample *s, const file_entry *entry) {
  const int64_t cols = entry->shape[entry->rank - 1];
  const int64_t width = entry->type->bits / 8;
  const int64_t outlier = (int64_t)(next_random(&s->state) % 97);
  char row[WIDE * sizeof(float)];
  for (int64_t offset = 0; offset < entry->bytes; offset += cols * width) {
    const float spread = 0.01F + (float)(next_random(&s->state) % 256) / 8192;
    for (int64_t col = 0; col < cols; col++) {
      const float noise = next_normal(&s->state) * spread * (col % 97 == outlier ? 8.0F : 1.0F);
      const uint32_t bits = fp8_bits(entry->rank == 1 ? 1 + noise : noise);
      memcpy(row + col * width, (const char *)&bits + 4 - width, (size_t)width); /* bf16: the top */
    }
    FP8_TRY(file_entry_write(entry, offset, row, cols * width, &s->c->error));
  }
  return FP8D_OK;
}

static fp8d_status write_sample(sample *s, const char *path) {
  cli *c = s->c;
  const char *dot = strrchr(path, '.');
  FP8_TRY(dot && strcmp(dot, ".npy") == 0 ? add(s, "x", FP8D_F32, WIDE, HIDDEN) : add_model(s));
  FP8_TRY(file_writer_begin(s->writer, NULL, &c->error));
  for (size_t i = 0; i < s->count; i++) FP8_TRY(fill(s, s->entries[i]));
  FP8_TRY(file_writer_commit(s->writer, &c->error));
  const int64_t bytes = file_writer_bytes(s->writer);
  if (c->json)
    return cli_print_json(c, json_pack("{so sI si}", "output", cli_json_text(path), "output_bytes",
                                       (json_int_t)bytes, "tensors", (int)s->count));
  if (!cli_has(c, "quiet"))
    printf("Wrote %zu tensor%s of random weights (%s) to %s\n", s->count,
           cli_plural((int64_t)s->count), cli_size(bytes).text, cli_safe(path).text);
  return FP8D_OK;
}

static fp8d_status run(cli *c) {
  const char *path = c->arguments[0];
  struct stat old;
  if (stat(path, &old) == 0 && old.st_size > 0 && !cli_has(c, "force"))
    return fp8_fail(&c->error, FP8D_EXISTS, "%s: it exists: pass --force to replace it", path);
  sample s = {.c = c, .state = (uint64_t)cli_integer(c, "seed", 0)};
  FP8_TRY(cli_new_writer(c, path, &s.writer));
  const fp8d_status status = write_sample(&s, path);
  file_writer_close(s.writer);
  return status;
}

CLI_COMMAND(sample, .name = "sample", .arguments = "OUT", .section = CLI_FILES, .run = run,
            .summary = "Write a small file of random weights to try things on",
            .description = "It holds the bf16 tensors of a two-layer language model, or one f32 "
                           "matrix if OUT ends in .npy.",
            .shared = CLI_JSON | CLI_PROGRESS,
            .options = CLI_OPTIONS({"seed", CLI_INTEGER, "N", "Of the random values (default: 0)"},
                                   {"force", CLI_SWITCH, NULL, "Replace a file that exists"}),
            .examples = CLI_EXAMPLES({"fp8 sample model.safetensors", "A small model"},
                                     {"fp8 sample grads.npy --seed 7", "One matrix"}));
