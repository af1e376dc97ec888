/* Faults that users of other converters have met, embedded and with a daemon. */
#include <math.h>
#include <unistd.h>

#include "fixture.h"
#include "models/open.h"

#define W LAYER "fc.weight"

static void assert_zeros_and_a_one_return(const char *scheme, const char *scale, int64_t scales) {
  enum { SIZE = 256 * 256, ONE = 256 * 200 + 3 };
  poke("in", W, ONE, 1);
  const model_path out = model_path_of("out", scheme), back = model_path_of("back", scheme);
  SUCCEEDS("convert", "in", out.text, "--scheme", scheme);
  SUCCEEDS("dequantize", out.text, back.text);
  float *s = read_values(out.text, scale, 0, scales), *x = read_values(back.text, W, 0, SIZE);
  int64_t wrong = 0;
  for (int64_t i = 0; i < scales; i++) wrong += !(isfinite(s[i]) && s[i] > 0);
  for (int64_t i = 0; i < SIZE; i++) wrong += x[i] != (i == ONE);
  free(s), free(x);
  ck_assert_int_eq(wrong, 0);
}

START_TEST(zero_blocks_and_rows_get_positive_scales) {
  use_transport(_i);
  make_model("in", LLAMA, SPECS({W, "BF16", {256, 256}, .sparse = true}));
  assert_zeros_and_a_one_return("block", W "_scale_inv", 4);
  assert_zeros_and_a_one_return("dynamic", W "_scale", 256);
}
END_TEST

START_TEST(ragged_blocks_keep_their_shape) {
  use_transport(_i);
  make_model("in", LLAMA, SPECS({W, "BF16", {576, 256}}));
  poke("in", W, 576 * 256 - 1, 896);
  FAILS("no whole number of blocks; --loader vllm or", "convert", "in", "out", "--scheme", "block");
  SUCCEEDS("convert", "in", "out", "--scheme", "block", "--loader", "vllm");
  ASSERT_TYPE("out", W "_scale_inv", "F32[5,2]");
  ck_assert(value_at("out", W "_scale_inv", 9) == 2);
  SUCCEEDS("dequantize", "out", "back");
  ASSERT_TYPE("back", W, "BF16[576,256]");
  ck_assert(value_at("back", W, 576 * 256 - 1) == 896);

  make_model("tiny", FP8_CONFIG(BLOCKS),
             SPECS({W, "F8_E4M3", {1, 1}, CODE_OF_ONE}, {W "_scale_inv", "F32", {1, 1}, 3}));
  SUCCEEDS("dequantize", "tiny", "tiny-back");
  ASSERT_TYPE("tiny-back", W, "BF16[1,1]");
  ck_assert(value_at("tiny-back", W, 0) == 3);
}
END_TEST

START_TEST(block_or_channel_is_read_from_the_config) {
  use_transport(_i);
  const spec *specs =
      SPECS({W, "F8_E4M3", {256, 128}, CODE_OF_ONE}, {W "_scale", "F32", {2, 1}, 2});
  make_model("in", COMPRESSED_CONFIG("\"strategy\":\"channel\"", ""), specs);
  FAILS(W ": its scale has shape [2,1], but scaling by row needs [256,1]", "dequantize", "in",
        "out");
  make_model("in", LLAMA, specs);
  FAILS("no quantization_config says how", "dequantize", "in", "out");
  ASSERT_NO_OUTPUT();
  make_model("in", COMPRESSED_CONFIG("\"strategy\":\"block\",\"block_structure\":[128,128]", ""),
             specs);
  poke("in", W "_scale", 1, 5);
  SUCCEEDS("dequantize", "in", "out");
  ck_assert(value_at("out", W, 128 * 128 - 1) == 2 && value_at("out", W, 128 * 128) == 5);
}
END_TEST

/* The full size has more than 2^31 elements. Either is larger than the memory that is allowed. */
START_TEST(a_huge_tensor_passes_in_bounded_memory) {
  const int64_t rows = test_full() ? 65537 : 2049, cols = 32768;
  use_transport(_i);
  make_model("in", LLAMA, SPECS({W, "F32", {rows, cols}, .sparse = true}));
  poke("in", W, rows * cols - 1, -896);
  SUCCEEDS("convert", "in", "out");
  ck_assert_int_lt(fp8.peak_kib, 256 << 10);
  ck_assert(value_at("out", W, rows * cols - 1) == -448);
  ck_assert(value_at("out", W "_scale", rows - 1) == 2 &&
            value_at("out", W "_scale", rows - 2) == 1);
  ASSERT_OK(model_disk_remove_tree("out", &test_error));
}
END_TEST

START_TEST(unaligned_input_gives_aligned_output) {
  use_transport(_i);
  make_model(
      "in", LLAMA,
      SPECS({"bytes", "U8", {3}, 7}, {W, "F32", {3, 5}, 3.5F}, {"norm.weight", "F32", {3}, 9}));
  SUCCEEDS("convert", "in", "out");
  ck_assert(value_at("out", W, 14) * value_at("out", W "_scale", 2) == 3.5F);
  ck_assert(value_at("out", "bytes", 2) == 7 && value_at("out", "norm.weight", 2) == 9);
  model_checkpoint model;
  ASSERT_OK(model_open(&model, "out", &test_error));
  for (size_t i = 0; i < model.count; i++) {
    const file_entry *entry = model.tensors[i].source.data;
    ck_assert_int_eq(entry->offset % (entry->type->bits / 8), 0);
  }
  model_close(&model);
}
END_TEST

START_TEST(nan_or_inf_fails_and_names_the_tensor) {
  static const char *const schemes[] = {"dynamic", "tensor", "block", "mx"};
  static const char *const victims[] = {LAYER "mlp.up_proj.weight", "model.embed_tokens.weight"};
  use_transport(_i);
  for (int i = 0; i < 10; i++) {
    make_llama("in");
    poke("in", victims[i / 8], 4097, i % 2 ? NAN : -INFINITY);
    FAILS(victims[i / 8], "convert", "in", "out", "--scheme", schemes[i / 2 % 4]);
    ASSERT_CONTAINS(fp8.err, "NaN or Inf");
    ASSERT_NO_OUTPUT();
  }
}
END_TEST

START_TEST(input_that_cannot_be_read_is_refused_with_the_way_out) {
  use_transport(_i);
  make_model("in", LLAMA, SPECS({W, "F8_E5M2", {4, 4}}, {LAYER "up.weight", "BF16", {4, 4}}));
  FAILS(W ": it is FP8, but its scale is missing", "convert", "in", "out");
  const spec packed[] = {{LAYER "fc.qweight", "I32", {4, 4}},
                         {W "_packed", "I32", {4, 4}},
                         {W, "U8", {8, 1}},
                         {W, "I8", {4, 4}}};
  for (size_t i = 0; i < sizeof packed / sizeof *packed; i++) {
    make_model("in", LLAMA, SPECS(packed[i], {LAYER "up.weight", "BF16", {4, 4}}));
    FAILS("dequantize it first", "convert", "in", "out");
  }
  FAILS("not known to be FP4", "dequantize", "in", "out");
  make_model("in", "{\"quantization_config\":{\"quant_method\":\"aqlm\"}}",
             SPECS({W, "BF16", {4, 4}}));
  FAILS("quant_method \"aqlm\" is not supported", "convert", "in", "out");
  ASSERT_NO_OUTPUT();
}
END_TEST

START_TEST(a_missing_scale_is_no_plain_upcast) {
  use_transport(_i);
  make_model("in", FP8_CONFIG(BLOCKS), SPECS({W, "F8_E4M3", {4, 4}}));
  FAILS(W ": it is FP8, but its scale is missing", "dequantize", "in", "out");
  FAILS("its scale is missing", "compare", "in", "in");
  ASSERT_NO_OUTPUT();
}
END_TEST

START_TEST(an_ignored_fp8_layer_is_widened_with_its_scale) {
  use_transport(_i);
  const spec head = {"lm_head.weight", "F8_E4M3", {4, 8}, CODE_OF_ONE};
  const spec scale = {"lm_head.weight_scale", "F32", {1}, 3};
  make_model("in", LLAMA, SPECS(head, scale, {W, "BF16", {4, 8}}));
  SUCCEEDS("convert", "in", "out");
  ASSERT_TYPE("out", "lm_head.weight", "BF16[4,8]");
  ck_assert(value_at("out", "lm_head.weight", 31) == 3);
  SUCCEEDS("verify", "out");

  make_model("other", COMPRESSED_CONFIG("\"strategy\":\"channel\"", ",\"ignore\":[\"lm_head\"]"),
             SPECS(head, scale));
  SUCCEEDS("dequantize", "other", "back");
  ck_assert(value_at("back", "lm_head.weight", 31) == 3);
}
END_TEST

START_TEST(what_is_not_a_model_is_named) {
  static const char pointer[] =
      "version https://git-lfs.github.com/spec/v1\noid sha256:00\nsize 9\n";
  static const char *const files[][3] = {
      {"model.safetensors", pointer, "Git LFS pointer"},
      {"model.safetensors.index.json", pointer, "Git LFS pointer"},
      {"pytorch_model.bin", "PK\3\4", "pickle"},
      {"model-q4.gguf", "GGUF", "GGUF"},
      {"model.safetensors", "GGUF and the rest of a header", "GGUF"},
      {"model.safetensors.incomplete", "", "download is unfinished"},
      {"model-00001-of-00002.safetensors", "", "download is unfinished"},
  };
  use_transport(_i);
  for (size_t i = 0; i < sizeof files / sizeof *files; i++) {
    ASSERT_OK(model_disk_remove_tree("in", &test_error));
    write_text("in/config.json", LLAMA);
    write_text(model_path_of("in", files[i][0]).text, files[i][1]);
    FAILS(files[i][2], "convert", "in", "out");
    ck_assert_ptr_eq(strchr(fp8.err, '\n'), fp8.err + strlen(fp8.err) - 1);
  }
  make_llama("llama");
  ck_assert_int_eq(truncate("llama/model-00002-of-00003.safetensors", 9000), 0);
  FAILS("download", "convert", "llama", "out");
  ck_assert_int_eq(unlink("llama/model-00002-of-00003.safetensors"), 0);
  FAILS("model-00002-of-00003.safetensors is missing: the download", "convert", "llama", "out");
  ASSERT_NO_OUTPUT();
}
END_TEST

TEST_CASES(faults) {
  tcase_add_loop_test(cases, zero_blocks_and_rows_get_positive_scales, 0, TRANSPORTS);
  tcase_add_loop_test(cases, ragged_blocks_keep_their_shape, 0, TRANSPORTS);
  tcase_add_loop_test(cases, block_or_channel_is_read_from_the_config, 0, TRANSPORTS);
  tcase_add_loop_test(cases, a_huge_tensor_passes_in_bounded_memory, 0, 2);
  tcase_add_loop_test(cases, unaligned_input_gives_aligned_output, 0, TRANSPORTS);
  tcase_add_loop_test(cases, nan_or_inf_fails_and_names_the_tensor, 0, TRANSPORTS);
  tcase_add_loop_test(cases, input_that_cannot_be_read_is_refused_with_the_way_out, 0, 2);
  tcase_add_loop_test(cases, a_missing_scale_is_no_plain_upcast, 0, 2);
  tcase_add_loop_test(cases, an_ignored_fp8_layer_is_widened_with_its_scale, 0, TRANSPORTS);
  tcase_add_loop_test(cases, what_is_not_a_model_is_named, 0, 2);
}
