/* `fp8 tensor`, `recipe`, `save`, `load` and `snapshot`. */
#include <stdlib.h>

#include "tests/support/daemon.h"
#include "tests/support/test.h"

static test_daemon served;
static test_process fp8;

#define FP8(...) ck_assert_msg(TEST_RUN(&fp8, "fp8", __VA_ARGS__) == 0, "%.2000s", fp8.err)
#define FP8_FAILS(status, complaint, ...)                                                          \
  do {                                                                                             \
    ck_assert_int_eq(TEST_RUN(&fp8, "fp8", __VA_ARGS__), status);                                  \
    ASSERT_CONTAINS(fp8.err, complaint);                                                           \
  } while (0)

static void save(const char *path, const char *header, const void *data, size_t bytes) {
  char file[512];
  const uint64_t length = strlen(header);
  memcpy(mempcpy(mempcpy(file, &length, 8), header, length), data, bytes);
  test_write_file(path, file, 8 + length + bytes);
}

static void start(void) {
  TEST_DAEMON(&served, "--device", "cpu");
  setenv("FP8D_SERVER", "local", 1);
  save("in.safetensors", "{\"w\":{\"dtype\":\"F32\",\"shape\":[2,3],\"data_offsets\":[0,24]}}",
       (float[]){1, 2, 4, -8, 16, 32}, 24);
}

static void stop(void) { test_daemon_stop(&served); }

static void assert_ends_with(const char *path, const void *bytes, size_t count) {
  size_t size;
  char *content = test_read_file(path, &size);
  ck_assert_msg(memcmp(content + size - count, bytes, count) == 0, "%s has other values", path);
  free(content);
}

START_TEST(a_tensor_goes_in_is_viewed_and_comes_out) {
  FP8("tensor", "put", "in.safetensors", "--scaling", "row", "--pow2", "--heuristic",
      "performance");
  FP8("tensor", "get", "w", "t.safetensors", "--transposed");
  assert_ends_with("t.safetensors", "\x68\xE8\x70\x70\x78\x78", 6);
  FP8("tensor", "view", "w", "low", "--rows", "1:");
  FP8("tensor", "clone", "low", "copy\x1B");
  FP8("tensor", "bitcast", "w", "bytes", "u8");
  FP8("tensor", "layout", "memory", "w");
  FP8("tensor", "list");
  ASSERT_CONTAINS(fp8.out, "copy\\x1B");
  ASSERT_CONTAINS(fp8.out, "[1,3]");
  FP8("save", "state.safetensors");
  FP8("tensor", "free", "w", "low", "bytes", "copy\x1B");
  FP8("load", "state.safetensors");
  FP8("tensor", "get", "low", "low.npy", "--dequantize");
  assert_ends_with("low.npy", (float[]){-8, 16, 32}, 12);

  FP8("tensor", "get", "w", "codes.safetensors");
  FP8("tensor", "put", "codes.safetensors", "w", "--as", "again");
  FP8("tensor", "get", "again", "again.npy", "--dtype", "f32");
  assert_ends_with("again.npy", (float[]){1, 2, 4, -8, 16, 32}, 24);
}
END_TEST

START_TEST(a_recipe_learns_from_its_tensors) {
  FP8("recipe", "create", "r", "--slots", "2", "--history", "4");
  FP8("tensor", "create", "w", "2x3", "--recipe", "r", "--slot", "1");
  FP8("tensor", "put", "in.safetensors");
  FP8("recipe", "set", "r", "--scale", "5");
  FP8("recipe", "update", "r");
  FP8("recipe", "show", "r", "--json");
  ASSERT_CONTAINS(fp8.out, "\"scale\": [5.0, 14.0]");
  FP8("recipe", "reset", "r");
  FP8("recipe", "show", "r", "--json");
  ASSERT_CONTAINS(fp8.out, "\"scale\": [1.0, 1.0]");
  FP8("recipe", "list");
  ASSERT_CONTAINS(fp8.out, "max");
  FP8("tensor", "free", "w");
  FP8("recipe", "free", "r");
}
END_TEST

START_TEST(mistakes_get_one_clear_line) {
  FP8_FAILS(2, "would lose its state", "tensor", "create", "w", "2", "--server", "embedded");
  FP8_FAILS(2, "no shape", "tensor", "create", "w", "2x-3");
  FP8_FAILS(1, "no tensor named 'w'", "tensor", "get", "w", "out.npy");
  FP8_FAILS(1, "has no tensor 'v'", "tensor", "put", "in.safetensors", "v");
  FP8("tensor", "put", "in.safetensors", "--plain");
  FP8_FAILS(1, "no rows 1:3", "tensor", "view", "w", "v", "--rows", "1:3");
  FP8_FAILS(1, "no saved state", "load", "in.safetensors");
  FP8_FAILS(1, "--state-dir", "snapshot");
}
END_TEST

START_TEST(scales_of_16_bits_are_taken) {
#define WITH_SCALES(dtype)                                                                         \
  "{\"w\":{\"dtype\":\"F8_E4M3\",\"shape\":[2,3],\"data_offsets\":[0,6]},"                         \
  "\"w_scale\":{\"dtype\":\"" dtype "\",\"shape\":[2],\"data_offsets\":[6,10]}}"
  save("bf16", WITH_SCALES("BF16"), "888888\x00\x3F\x80\x47", 10);
  FP8("tensor", "put", "bf16");
  FP8("tensor", "get", "w", "w.npy", "--dtype", "f32");
  assert_ends_with("w.npy", (float[]){0.5F, 0.5F, 0.5F, 65536, 65536, 65536}, 24);
  FP8("tensor", "get", "w", "w.npy", "--dtype", "f16");
  ASSERT_CONTAINS(fp8.err, "as f16, tensor 'w' has 3 Inf or NaN values");
  save("f16", WITH_SCALES("F16"), "88888\x7F\x00\x38\x00\x44", 10);
  FP8("tensor", "put", "f16");
  ASSERT_CONTAINS(fp8.err, "Inf or NaN in tensor 'w'");
  FP8("tensor", "get", "w", "w.npy");
  assert_ends_with("w_scale_inv.npy", (float[]){0.5F, 4}, 8);
  save("i16", WITH_SCALES("I16"), "8888880000", 10);
  FP8_FAILS(1, "w: its scale has dtype i16", "tensor", "put", "i16");
}
END_TEST

START_TEST(selftest_leaves_the_users_state_as_it_was) {
  FP8("tensor", "put", "in.safetensors");
  FP8("recipe", "create", "r", "--slots", "2", "--history", "4");
  FP8("save", "before");
  static test_process other;
#define SELFTEST "selftest", "--level", "quick", "--filter", "resident/,recipes/"
  TEST_START(&other, "fp8", SELFTEST);
  FP8(SELFTEST, "--memory", "shared");
  ck_assert_msg(test_finish(&other) == 0, "%.2000s", other.out);
  FP8("save", "after");
  size_t before_size, after_size;
  char *before = test_read_file("before", &before_size),
       *after = test_read_file("after", &after_size);
  ck_assert_uint_eq(before_size, after_size);
  ck_assert_mem_eq(before, after, before_size);
  free(before);
  free(after);
}
END_TEST

TEST_CASES(cli) {
  tcase_add_checked_fixture(cases, start, stop);
  tcase_add_test(cases, a_tensor_goes_in_is_viewed_and_comes_out);
  tcase_add_test(cases, a_recipe_learns_from_its_tensors);
  tcase_add_test(cases, mistakes_get_one_clear_line);
  tcase_add_test(cases, scales_of_16_bits_are_taken);
  tcase_add_test(cases, selftest_leaves_the_users_state_as_it_was);
}
