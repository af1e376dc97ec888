/* What convert writes and reports. */
#include <math.h>
#include <sys/stat.h>

#include "fixture.h"

#define DOWN LAYER "mlp.down_proj.weight"

static const struct {
  const char *name, *suffix, *scale_type;
  int64_t tile_rows, tile_cols;
  const char *setting, *value;
} schemes[] = {
    {"dynamic", "_scale", "F32[128,1]", 1, 256, "config_groups.group_0.weights.strategy",
     "\"channel\""},
    {"tensor", "_scale", "F32[1]", 128, 256, "config_groups.group_0.weights.strategy",
     "\"tensor\""},
    {"block", "_scale_inv", "F32[1,2]", 128, 128, "weight_block_size", "[128,128]"},
    {"mx", "_scale", "U8[128,8]", 1, 32, "format", "\"mxfp8-quantized\""},
};

START_TEST(codes_times_scales_give_the_reported_error) {
  enum { ROWS = 128, COLS = 256 };
  const int64_t rows = schemes[_i].tile_rows, cols = schemes[_i].tile_cols;
  make_llama("in");
  poke("in", DOWN, 7, 1e-12F);
  SUCCEEDS("convert", "in", "out", "--scheme", schemes[_i].name, "--json");
  char scale_name[128], setting[128];
  snprintf(scale_name, sizeof scale_name, DOWN "%s", schemes[_i].suffix);
  snprintf(setting, sizeof setting, "quantization_config.%s", schemes[_i].setting);
  ASSERT_TYPE("out", DOWN, "F8_E4M3[128,256]");
  ASSERT_TYPE("out", scale_name, schemes[_i].scale_type);
  ck_assert_str_eq(json_at("out/config.json", setting), schemes[_i].value);

  float *x = read_values("in", DOWN, 0, ROWS * COLS), *q = read_values("out", DOWN, 0, ROWS * COLS);
  float *scales = read_values("out", scale_name, 0, ROWS / rows * (COLS / cols));
  double signal = 0, noise = 0, largest = 0, flushed = 0;
  for (int64_t i = 0; i < ROWS * COLS; i++) {
    const float stored = scales[i / COLS / rows * (COLS / cols) + i % COLS / cols];
    const double error = fabs((double)x[i] - q[i] * (cols == 32 ? exp2f(stored - 127) : stored));
    signal += (double)x[i] * x[i];
    noise += error * error;
    largest = fmax(largest, error);
    flushed += x[i] != 0 && q[i] == 0;
  }
  const json_t *report = printed_tensor(DOWN);
  ck_assert_double_lt(sqrt(noise / signal), 0.03);
  ck_assert_double_eq_tol(figure(report, "relative_rms"), sqrt(noise / signal), 1e-7);
  ck_assert_double_eq_tol(figure(report, "snr_db"), 10 * log10(signal / noise), 1e-4);
  ck_assert_double_eq_tol(figure(report, "max_error"), largest, 1e-8);
  ck_assert(flushed >= 1 && figure(report, "flushed") == flushed && figure(report, "clipped") == 0);
  free(x), free(q), free(scales);
  SUCCEEDS("verify", "out");
  ck_assert_str_eq(fp8.err, "");
}
END_TEST

START_TEST(a_daemon_writes_the_same_bytes) {
  make_llama("in");
  for (size_t i = 0; i < 4; i++)
    SUCCEEDS("convert", "in", model_path_of("here", schemes[i].name).text, "--scheme",
             schemes[i].name);
  use_transport(_i);
  for (size_t i = 0; i < 4; i++)
    SUCCEEDS("convert", "in", model_path_of("there", schemes[i].name).text, "--scheme",
             schemes[i].name);
  assert_same_files("here", "there");
}
END_TEST

START_TEST(a_server_that_is_not_there_is_an_error) {
  make_llama("in");
  server = "unix:absent.sock";
  FAILS("absent.sock", "convert", "in", "out");
  ASSERT_NO_OUTPUT();
}
END_TEST

START_TEST(fused_weights_share_one_scale_across_shards) {
  make_llama("in");
  poke("in", LAYER "self_attn.v_proj.weight", 5, 56);
  poke("in", LAYER "mlp.gate_proj.weight", 5, -7);
  SUCCEEDS("convert", "in", "out", "--scheme", "tensor");
  ck_assert(value_at("out", LAYER "self_attn.q_proj.weight_scale", 0) == 56.0F / 448);
  ck_assert(value_at("out", LAYER "self_attn.k_proj.weight_scale", 0) == 56.0F / 448);
  ck_assert(value_at("out", LAYER "self_attn.v_proj.weight_scale", 0) == 56.0F / 448);
  ck_assert(value_at("out", LAYER "mlp.up_proj.weight_scale", 0) == 7.0F / 448);
  ck_assert_float_lt(value_at("out", LAYER "self_attn.o_proj.weight_scale", 0), 0.001F);
}
END_TEST

START_TEST(pow2_blocks_are_declared) {
  make_llama("in");
  SUCCEEDS("convert", "in", "out", "--scheme", "block", "--pow2");
  ck_assert_str_eq(json_at("out/config.json", "quantization_config.scale_fmt"), "\"ue8m0\"");
  ck_assert(value_at("out", DOWN "_scale_inv", 1) == 0x1p-11F); /* amax is just under 1/8 */
  SUCCEEDS("verify", "out");
}
END_TEST

START_TEST(the_directory_is_complete) {
  make_llama("in");
  write_text("in/templates/tool.jinja", "{{ tool }}");
  write_text("in/pytorch_model.bin", "other weights");
  write_text("in/consolidated.safetensors", "other weights");
  write_text("in/.git/HEAD", "history");
  SUCCEEDS("convert", "in", "out", "--json");
  assert_same_files("in/tokenizer.json", "out/tokenizer.json");
  assert_same_files("in/templates", "out/templates");
  ASSERT_CONTAINS(fp8.out,
                  "consolidated.safetensors, pytorch_model.bin: not copied: other weights");
  ck_assert(!model_disk_exists("out/pytorch_model.bin") && !model_disk_exists("out/.git"));
  ck_assert(!model_disk_exists("out.partial"));
  const char *index = "out/model.safetensors.index.json";
  ASSERT_CONTAINS(json_at(index, "weight_map"),
                  "\"" DOWN "_scale\":\"model-00003-of-00003.safetensors\"");
  /* 147,456 codes, 1,024 rows' scales, and 8,448 bf16 values. */
  ck_assert_str_eq(json_at(index, "metadata.total_size"), "168448");
  SUCCEEDS("compare", "in", "out", "--json");
  ck_assert(
      figure(json_object_get(json_object_get(printed(), "tensors"), "model.embed_tokens.weight"),
             "differing") == 0);
}
END_TEST

START_TEST(a_dry_run_gives_the_exact_size_and_reads_no_data) {
  make_llama("in");
  SUCCEEDS("convert", "in", "real", "--scheme", schemes[_i].name);
  model_listing listing;
  ASSERT_OK(model_listing_read(&listing, "real", &test_error));
  int64_t bytes = 0;
  for (int i = 0; i < listing.count; i++) {
    struct stat about;
    ck_assert_int_eq(stat(model_path_of("real", model_listing_name(&listing, i)).text, &about), 0);
    bytes += about.st_size;
  }
  model_listing_free(&listing);
  poke("in", DOWN, 0, NAN);
  server = "unix:absent.sock";
  SUCCEEDS("convert", "in", "out", "--scheme", schemes[_i].name, "--dry-run", "--json");
  ck_assert_int_eq(figure(printed(), "output_bytes"), bytes);
  SUCCEEDS("convert", "in", "out", "--dry-run");
  ASSERT_CONTAINS(fp8.out, "keep      embedding");
  ASSERT_CONTAINS(fp8.out, "Would write out: 7 of 10 tensors");
  ASSERT_NO_OUTPUT();
}
END_TEST

/* Beside 448 the scale is 1, and 1.06 rounds to 1. */
static void make_model_with_a_bad_tensor(const char *name) {
  make_model("in", LLAMA,
             SPECS({"a.0.fc.weight", "F32", {8, 128}, 1}, {name, "F32", {64, 128}, 1.06F}));
  poke("in", name, 0, 448);
}

START_TEST(max_error_fails_the_run_and_still_reports) {
  make_model_with_a_bad_tensor("b.0.fc.weight");
  FAILS("b.0.fc.weight: its relative RMS error of 0.01185", "convert", "in", "out", "--scheme",
        "tensor", "--max-error", "0.01", "--report", "page.html");
  ASSERT_NO_OUTPUT();
  ck_assert(strstr(fp8.out, "b.0.fc.weight") < strstr(fp8.out, "a.0.fc.weight"));
  char *page = test_read_file("page.html", NULL);
  ASSERT_CONTAINS(page, "no model was written");
  free(page);
  SUCCEEDS("convert", "in", "out", "--scheme", "tensor", "--max-error", "0.02");
  ASSERT_CONTAINS(fp8.out, "not task accuracy");
}
END_TEST

START_TEST(names_stay_text) {
  make_model_with_a_bad_tensor("<script>\x1b[2J&\".<b>.fc.weight");
  SUCCEEDS("convert", "in", "out", "--report", "out/report.html");
  ck_assert_ptr_null(strchr(fp8.out, '\x1b'));
  char *page = test_read_file("out/report.html", NULL);
  ASSERT_CONTAINS(page, "&#60;script&#62;\\x1");
  ASSERT_CONTAINS(page, "<circle");
  ck_assert(!strstr(page, "<script") && !strstr(page, ".<b>") && !strstr(page, "://"));
  ck_assert(!strstr(page, "=nan") && !strstr(page, "=-nan") && !strstr(page, "=inf"));
  free(page);
}
END_TEST

START_TEST(wrong_options_are_refused_before_any_work) {
  make_llama("in");
  ck_assert_int_eq(FP8("convert", "in", "out", "--scheme", "int4"), 2);
  ck_assert_int_eq(FP8("convert", "in", "out", "--exclude", "re:("), 2);
  ck_assert_int_eq(FP8("convert", "in", "out", "--max-error", "-1"), 2);
  ck_assert_int_eq(FP8("convert", "in", "out", "--dry-run", "--report", "page.html"), 2);
  ck_assert_int_eq(FP8("convert", "in", "out", "--report", "out/config.json"), 2);
  FAILS("nowhere", "convert", "in", "out", "--report", "nowhere/page.html");
  FAILS("never written", "convert", "in", "out", "--report", "in/page.html");
  ASSERT_NO_OUTPUT();
}
END_TEST

TEST_CASES(convert) {
  tcase_add_loop_test(cases, codes_times_scales_give_the_reported_error, 0, 4);
  tcase_add_loop_test(cases, a_daemon_writes_the_same_bytes, 1, TRANSPORTS);
  tcase_add_test(cases, a_server_that_is_not_there_is_an_error);
  tcase_add_test(cases, fused_weights_share_one_scale_across_shards);
  tcase_add_test(cases, pow2_blocks_are_declared);
  tcase_add_test(cases, the_directory_is_complete);
  tcase_add_loop_test(cases, a_dry_run_gives_the_exact_size_and_reads_no_data, 0, 4);
  tcase_add_test(cases, max_error_fails_the_run_and_still_reports);
  tcase_add_test(cases, names_stay_text);
  tcase_add_test(cases, wrong_options_are_refused_before_any_work);
}
