/* Fails each allocation of `fp8 convert` in turn. It must write the right model, or say that memory
 * ran out and leave no wrong one; then the same command must finish the work. */
#include <stdlib.h>
#include <sys/stat.h>
#include <unistd.h>

#include "tests/allocations/failing.h"
#include "tests/support/process.h"
#include "tests/support/test.h"

#define Q_PROJ "model.layers.0.self_attn.q_proj.weight"
#define UP_PROJ "model.layers.0.mlp.up_proj.weight"
#define EMBEDDING "model.embed_tokens.weight"
#define NORM "model.norm.weight"

enum { SIDE = 128, MATRIX_BYTES = SIDE * SIDE * 2, VECTOR_BYTES = SIDE * 2 };

static void write_text(const char *path, const char *text) {
  test_write_file(path, text, strlen(text));
}

/* A matrix and one more tensor, which is a matrix too or a vector, in bf16. */
static void write_shard(const char *path, const char *matrix, const char *other, bool is_vector) {
  static char file[1024 + 2 * MATRIX_BYTES];
  const int bytes = MATRIX_BYTES + (is_vector ? VECTOR_BYTES : MATRIX_BYTES);
  const uint64_t header = (uint64_t)snprintf(
      file + 8, 1000,
      "{\"%s\":{\"dtype\":\"BF16\",\"shape\":[128,128],\"data_offsets\":[0,%d]},"
      "\"%s\":{\"dtype\":\"BF16\",\"shape\":[%s],\"data_offsets\":[%d,%d]}}",
      matrix, MATRIX_BYTES, other, is_vector ? "128" : "128,128", MATRIX_BYTES, bytes);
  memcpy(file, &header, 8);
  uint64_t seed = (uint64_t)bytes;
  for (int at = 0; at < bytes; at += 2) {
    const uint16_t value = 0x3C00 | (test_random(&seed) & 0x83FF); /* 2^-7 to 2, of either sign */
    memcpy(file + 8 + header + at, &value, 2);
  }
  test_write_file(path, file, 8 + header + (size_t)bytes);
}

static void write_model(void) {
  ck_assert_int_eq(mkdir("model", 0700), 0);
  write_text("model/config.json", "{\"model_type\":\"llama\",\"tie_word_embeddings\":true}");
  write_text("model/tokenizer.json", "{\"tokens\":[]}");
  write_shard("model/a.safetensors", Q_PROJ, EMBEDDING, false);
  write_shard("model/b.safetensors", UP_PROJ, NORM, true);
  write_text("model/model.safetensors.index.json",
             "{\"weight_map\":{\"" Q_PROJ "\":\"a.safetensors\",\"" EMBEDDING
             "\":\"a.safetensors\",\"" UP_PROJ "\":\"b.safetensors\",\"" NORM
             "\":\"b.safetensors\"}}");
}

static test_process fp8, tool;

static int convert(const char *scheme, const char *to) {
  return TEST_RUN(&fp8, failing_program("fp8_failing"), "convert", "model", to, "--scheme", scheme,
                  "--device", "cpu", "--threads", "1");
}

/* A sanitizer's report also ends with the status 1, and speaks of memory. */
static bool says_out_of_memory(void) {
  return fp8.status == 1 && strstr(fp8.err, "memory") && !strstr(fp8.err, "Sanitizer");
}

START_TEST(in_the_converter) {
  const char *scheme = _i ? "block" : "dynamic"; /* one for each layout of config.json */
  write_model();
  failing_choose(FAILING_IN_PROGRAMS);
  ck_assert_msg(convert(scheme, "wanted") == 0, "%.2000s", fp8.err);
  int errors = 0;
  for (long count = 0, failed = true; failed; count++) {
    failing_start(count);
    const int status = convert(scheme, "out");
    failed = failing_stop();
    errors += status != 0;
    ck_assert_msg(status == 0 || (failed && says_out_of_memory()),
                  "allocation %ld: status %d: %.2000s", count, status, fp8.err);
    /* A failure after the model is in place, as in printing the report, leaves it there. */
    if (status != 0 && access("out", F_OK) != 0)
      ck_assert_msg(convert(scheme, "out") == 0, "after allocation %ld: %.2000s", count, fp8.err);
    ck_assert_msg(TEST_RUN(&tool, "/usr/bin/diff", "-r", "wanted", "out") == 0,
                  "allocation %ld: %.1000s%.1000s", count, tool.out, tool.err);
    ck_assert_int_eq(TEST_RUN(&tool, "/bin/rm", "-rf", "out", "out.partial"), 0);
  }
  ck_assert_int_ge(errors, 20);
}
END_TEST

TEST_CASES(convert) { tcase_add_loop_test(cases, in_the_converter, 0, 2); }
