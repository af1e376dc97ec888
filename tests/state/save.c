#include <stdio.h>
#include <unistd.h>

#include "files/store/store.h"
#include "tests/support/batch.h"

static fp8d_status save_all(const char *path) {
  return fp8d_save(test_client, path, NULL, 0, NULL, &test_error);
}
static fp8d_status load(const char *path) {
  return fp8d_load(test_client, path, NULL, &test_error);
}

static void reconnect(void) {
  test_disconnect();
  test_connect_embedded();
}

static void create_some_of_everything(void) {
  uint64_t seed = 1;
  float *x = test_floats(&seed, 130 * 140, 3);
  const fp8d_tensor source = HOST(F32, x, 130, 140);
  ASSERT_OK(BATCH(
      OP(RECIPE_CREATE, .recipe = "delayed", .slots = 3, .backward_slots = 1, .history = 5,
         .margin = 2, .options = FP8D_MOST_RECENT),
      OP(RECIPE_CREATE, .recipe = "current", .slots = 1, .epsilon = 0.1F, .options = FP8D_POW2),
      OP(CREATE, .out = LIST(NEW(E5M2, "w", 130, 140)), .recipe = "delayed", .slot = 2,
         .dtype = FP8D_F16),
      OP(CREATE, .out = LIST(NEW(E4M3FN, "w_scale", 130, 140)), .tile = FP8D_TILE_MX,
         .options = FP8D_MX | FP8D_MX_FLOOR | FP8D_KEEP_TRANSPOSE),
      OP(CREATE, .out = LIST(NEW(E4M3FNUZ, "__metadata__", 130, 140)), .tile = FP8D_TILE_BLOCK,
         .epsilon = 1e-3F),
      OP(CREATE,
         .out = LIST(NEW(E5M2FNUZ, "\xE6\x9D\x83\n", 130, 140), NEW(E5M2, "empty", 3, 0),
                     NEW(BF16, "plain", 130, 140)),
         .tile = FP8D_TILE_COLUMN, .options = FP8D_NO_SATURATE),
      OP(WRITE, .x = LIST(source, source, source, source, source),
         .out = LIST(NAMED("w"), NAMED("w_scale"), NAMED("__metadata__"), NAMED("\xE6\x9D\x83\n"),
                     NAMED("plain"))),
      OP(RECIPE_UPDATE, .recipe = "delayed"),
      OP(VIEW, .x = LIST(test_shard(NAMED("plain"), 7, 10)), .out = LIST(NEW(E5M2, "part", 20))),
      OP(CLONE, .x = LIST(NAMED("part")), .out = LIST(NAMED("bare codes"))),
      OP(FREE, .x = LIST(NAMED("plain")))));
  free(x);
}

static void assert_same_files(const char *a, const char *b) {
  size_t sizes[2];
  char *contents[] = {test_read_file(a, &sizes[0]), test_read_file(b, &sizes[1])};
  ck_assert_uint_eq(sizes[0], sizes[1]);
  ck_assert(memcmp(contents[0], contents[1], sizes[0]) == 0);
  free(contents[0]);
  free(contents[1]);
}

START_TEST(everything_comes_back_bit_for_bit) {
  create_some_of_everything();
  ASSERT_OK(save_all("first.safetensors"));
  reconnect();
  ASSERT_OK(load("first.safetensors"));
  ASSERT_OK(save_all("second.safetensors"));
  assert_same_files("first.safetensors", "second.safetensors");
  ASSERT_CONTAINS(test_report(FP8D_OP(FP8D_OP_STATUS)), "\"tensors\":7,\"recipes\":2");
}
END_TEST

START_TEST(a_chosen_tensor_brings_its_recipe) {
  create_some_of_everything();
  ASSERT_FAILS(
      fp8d_save(test_client, "w.safetensors", (const char *[]){"nope"}, 1, NULL, &test_error),
      FP8D_NOT_FOUND, "'nope'");
  ck_assert_int_ne(access("w.safetensors", F_OK), 0);
  ASSERT_OK(fp8d_save(test_client, "w.safetensors", (const char *[]){"w"}, 1, NULL, &test_error));
  reconnect();
  ASSERT_OK(load("w.safetensors"));
  ASSERT_CONTAINS(test_report(FP8D_OP(FP8D_OP_STATUS)), "\"tensors\":1,\"recipes\":1");
  ASSERT_CONTAINS(test_report(OP(DESCRIBE, .x = LIST(NAMED("w")))),
                  "\"recipe\":\"delayed\",\"slot\":2");
}
END_TEST

START_TEST(a_load_that_fails_late_leaves_nothing) {
  enum { COUNT = 500 };
  static char names[COUNT][8];
  static fp8d_tensor tensors[COUNT];
  for (int i = 0; i < COUNT; i++) {
    snprintf(names[i], sizeof names[i], "%03d", i);
    tensors[i] = NEW(E4M3FN, names[i], 2);
  }
  ASSERT_OK(BATCH(OP(RECIPE_CREATE, .recipe = "r", .slots = COUNT),
                  OP(CREATE, .out = {tensors, COUNT}, .recipe = "r")));
  ASSERT_OK(save_all("many.safetensors"));
  reconnect();
  ASSERT_OK(RUN(CREATE, .out = {tensors + COUNT - 1, 1}));
  ASSERT_FAILS(load("many.safetensors"), FP8D_EXISTS, "'499' is taken");
  ASSERT_CONTAINS(test_report(FP8D_OP(FP8D_OP_STATUS)), "\"tensors\":1,\"recipes\":0");
}
END_TEST

START_TEST(a_tensor_larger_than_a_window_comes_back) {
  const int64_t size = (70 << 20) + 3;
  const float marks[] = {1, -2};
  float back[2] = {0};
  const fp8d_list ends = LIST(test_shard(NAMED("w"), 0, 1), test_shard(NAMED("w"), size - 1, 1));
  ASSERT_OK(BATCH(OP(CREATE, .out = LIST(NEW(E4M3FN, "w", size))),
                  OP(WRITE, .x = LIST(HOST(F32, marks, 1), HOST(F32, marks + 1, 1)), .out = ends)));
  ASSERT_OK(save_all("large.safetensors"));
  reconnect();
  ASSERT_OK(load("large.safetensors"));
  ASSERT_OK(RUN(READ, .x = ends, .out = LIST(HOST(F32, back, 1), HOST(F32, back + 1, 1))));
  ASSERT_SAME_BYTES(back, marks, sizeof marks);
}
END_TEST

static const struct {
  const char *was, *is, *complaint;
} damages[] = {
    {"\"fp8d.version\":\"2\"", "\"fp8d.version\":\"9\"", "9"},
    {"fp8d.state", "fp8d.other", "no saved state"},
    {"\\\"storages\\\"", "\\\"sturages\\\"", "damaged"},
    {"\\\"history\\\":5", "\\\"history\\\":6", "delayed_amax_history"},
    {"\\\"offset\\\":14", "\\\"offset\\\":-4", "outside"},
    {"\\\"tile\\\":[128", "\\\"tile\\\":[ 64", "_scale"},
    {"\\\"slot\\\":2", "\\\"slot\\\":7", "has 3 slots"},
};

START_TEST(a_damaged_or_newer_file_is_refused) {
  create_some_of_everything();
  ASSERT_OK(save_all("state.safetensors"));
  size_t size;
  char *content = test_read_file("state.safetensors", &size);
  char *place = memmem(content, size, damages[_i].was, strlen(damages[_i].was));
  ck_assert_ptr_nonnull(place);
  *(char *)memmem(content, size, "crc32", 5) = 'x'; /* or the checksum would tell first */
  memcpy(place, damages[_i].is, strlen(damages[_i].was));
  test_write_file("state.safetensors", content, size);
  free(content);
  reconnect();
  ck_assert_int_ne(load("state.safetensors"), FP8D_OK);
  ASSERT_CONTAINS(test_error.message, damages[_i].complaint);
  ASSERT_CONTAINS(test_report(FP8D_OP(FP8D_OP_STATUS)), "\"tensors\":0,\"recipes\":0");
}
END_TEST

START_TEST(no_changed_byte_is_loaded) {
  create_some_of_everything();
  ASSERT_OK(save_all("state.safetensors"));
  reconnect();
  size_t size;
  char *content = test_read_file("state.safetensors", &size);
  /* Damage to the checksum's own key leaves a file without one, whose state is whole. */
  const size_t first = (size_t)((char *)memmem(content, size, "crc32", 5) - content) + 5;
  uint64_t seed = 3;
  for (int i = 0; i < 200; i++) {
    char *byte = content + first + test_random(&seed) % (i % 2 ? size - first : 2000);
    *byte ^= 1;
    test_write_file("damaged.safetensors", content, size);
    *byte ^= 1;
    ck_assert_int_ne(load("damaged.safetensors"), FP8D_OK);
  }
  free(content);
  ASSERT_OK(load("state.safetensors"));
}
END_TEST

/* Their names alone would take a header of over 100 MB. */
START_TEST(more_names_than_a_header_holds_come_back) {
  enum { COUNT = 3000 };
  static char names[COUNT][FP8D_MAX_NAME + 1];
  static fp8d_tensor tensors[COUNT];
  for (int i = 0; i < COUNT; i++) {
    memset(names[i] + snprintf(names[i], sizeof *names, "%04d", i), 1, FP8D_MAX_NAME - 4);
    tensors[i] = NEW(E4M3FN, names[i], 1 + i % 3);
  }
  create_some_of_everything();
  ASSERT_OK(save_all("before.safetensors"));
  ASSERT_OK(RUN(CREATE, .out = {tensors, COUNT}));
  ASSERT_OK(save_all("packed.safetensors"));
  reconnect();
  ASSERT_OK(load("packed.safetensors"));
  ASSERT_OK(RUN(FREE, .x = {tensors, COUNT}));
  ASSERT_OK(save_all("after.safetensors"));
  assert_same_files("before.safetensors", "after.safetensors");
}
END_TEST

static int count_down(void *left) { return --*(int *)left < 0; }

START_TEST(a_cancelled_load_leaves_nothing) {
  /* Enough for several batches. */
  for (int i = 0; i < 250; i++) {
    char name[16];
    snprintf(name, sizeof name, "%d", i);
    ASSERT_OK(RUN(CREATE, .out = LIST(NEW(U8, name, 1))));
  }
  ASSERT_OK(save_all("state.safetensors"));
  reconnect();
  int polls = 0;
  for (;; polls++) {
    int left = polls;
    const fp8d_call_options options = {sizeof options, .interrupted = count_down, .context = &left};
    if (fp8d_load(test_client, "state.safetensors", &options, &test_error) == FP8D_OK) break;
    ck_assert_int_eq(test_error.status, FP8D_CANCELLED);
    ASSERT_CONTAINS(test_report(FP8D_OP(FP8D_OP_STATUS)), "\"tensors\":0,");
  }
  ck_assert_int_gt(polls, 2);
}
END_TEST

/* The saving link itself ends its pause, by replacing the tensor once that is listed. */
static fp8d_status run_and_replace(void *context, const fp8d_op *ops, size_t count, char **report,
                                   fp8d_error *error) {
  (void)context;
  const fp8d_call_options options = {sizeof options, .report = report};
  FP8_TRY(fp8d_run(test_client, ops, count, &options, error));
  if (ops->kind != FP8D_OP_DESCRIBE) return FP8D_OK;
  return BATCH(OP(FREE, .x = LIST(NAMED("w"))), OP(CREATE, .out = LIST(NEW(F32, "w", 4))));
}

START_TEST(a_tensor_that_is_replaced_meanwhile_is_not_saved_in_part) {
  ASSERT_OK(RUN(CREATE, .out = LIST(NEW(F32, "w", 4))));
  ASSERT_FAILS(
      store_save(&(store_runner){run_and_replace}, "state.safetensors", NULL, 0, NULL, &test_error),
      FP8D_UNAVAILABLE, "may have changed");
  ck_assert_int_ne(access("state.safetensors", F_OK), 0);
}
END_TEST

TEST_CASES(save) {
  tcase_add_checked_fixture(cases, test_connect_embedded, test_disconnect);
  tcase_add_test(cases, everything_comes_back_bit_for_bit);
  tcase_add_test(cases, a_chosen_tensor_brings_its_recipe);
  tcase_add_test(cases, a_load_that_fails_late_leaves_nothing);
  tcase_add_test(cases, no_changed_byte_is_loaded);
  tcase_add_test(cases, more_names_than_a_header_holds_come_back);
  tcase_add_test(cases, a_cancelled_load_leaves_nothing);
  tcase_add_test(cases, a_tensor_that_is_replaced_meanwhile_is_not_saved_in_part);
  tcase_add_test(cases, a_tensor_larger_than_a_window_comes_back);
  tcase_add_loop_test(cases, a_damaged_or_newer_file_is_refused, 0,
                      sizeof damages / sizeof *damages);
}
