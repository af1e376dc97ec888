/* The library does all that the commands do: called directly, it writes the same files. */
#include "fixture.h"
#include "models/build.h"
#include "models/file_rewrite.h"
#include "models/open.h"
#include "models/planner.h"

static fp8d_client *client;
static pipeline_runner *pipeline;

static void open_pipeline(void) {
  use_transport(0);
  ASSERT_OK(fp8d_connect("embedded", NULL, &client, &test_error));
  ASSERT_OK(pipeline_open(client, NULL, &pipeline, &test_error));
}

static void close_pipeline(void) {
  pipeline_close(pipeline);
  fp8d_close(client);
}

START_TEST(it_converts_a_model) {
  make_llama("in");
  static const char *const no_patterns[] = {NULL};
  const model_convert_options options = {model_preset_named("tensor"), true, no_patterns,
                                         no_patterns};
  model_checkpoint model;
  model_rewrite plan;
  model_build build;
  ASSERT_OK(model_open(&model, "in", &test_error));
  ASSERT_OK(model_plan_convert(&plan, &model, &options, &test_error));
  ASSERT_OK(model_build_open(&build, &plan, "direct", &test_error));
  ASSERT_OK(model_build_write(&build, pipeline, &test_error));
  ASSERT_FAILS(model_rewrite_check_error(&plan, 0.001, &test_error), FP8D_LIMIT, "relative RMS");
  ASSERT_OK(model_rewrite_check_error(&plan, 0.1, &test_error));
  ASSERT_OK(model_build_publish(&build, &test_error));
  model_build_close(&build);
  model_rewrite_free(&plan);
  model_close(&model);
  SUCCEEDS("convert", "in", "out", "--scheme", "tensor", "--pow2");
  assert_same_files("direct", "out");
}
END_TEST

START_TEST(it_quantizes_a_file) {
  make_file("in", SPECS({"w", "BF16", {4, 64}}, {"b", "F32", {64}}, {"n", "U8", {3}, 7}), 0);
  ASSERT_OK(model_disk_make_parents("direct/q", &test_error));
  ASSERT_OK(model_disk_make_parents("out/q", &test_error));
  const model_quantize_options options = {{FP8D_TILE_MX, FP8D_E5M2, FP8D_E8M0, .mx_floor = true}};
  model_file_rewrite rewrite;
  ASSERT_OK(model_file_open(&rewrite, "in", "direct/q", &(model_input_options){0}, &test_error));
  ASSERT_OK(model_file_plan_quantize(&rewrite, &options, &test_error));
  ASSERT_OK(model_file_write(&rewrite, pipeline, &test_error));
  ck_assert_uint_eq(rewrite.changed, 2);
  model_file_close(&rewrite);
  ASSERT_TYPE("direct/q", "w_scale_inv", "F8_E8M0[4,2]");
  SUCCEEDS("quantize", "in", "out/q", "--format", "e5m2", "--scaling", "mx", "--mx-floor");
  assert_same_files("direct", "out");
}
END_TEST

TEST_CASES(library) {
  tcase_add_checked_fixture(cases, open_pipeline, close_pipeline);
  tcase_add_test(cases, it_converts_a_model);
  tcase_add_test(cases, it_quantizes_a_file);
}
