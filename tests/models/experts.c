/* Stacks of experts are split, transposed and joined as their loaders need. */
#include "fixture.h"

#define EXPERTS LAYER "mlp.experts."
#define DENSE                                                                                      \
  {                                                                                                \
    LAYER "self_attn.o_proj.weight", "BF16", { 128, 128 }                                          \
  }
enum { HIDDEN = 128, INNER = 384 };

static void make_moe(const char *directory, const char *config, bool transposed) {
  const spec gate_up = {EXPERTS "gate_up_proj",
                        "BF16",
                        {2, transposed ? HIDDEN : 2 * INNER, transposed ? 2 * INNER : HIDDEN}};
  const spec down = {EXPERTS "down_proj",
                     "BF16",
                     {2, transposed ? INNER : HIDDEN, transposed ? HIDDEN : INNER},
                     .shard = 1};
  make_model(directory, config, SPECS(DENSE, gate_up, down));
}

/* Element (row, col) of the second expert's up projection. */
static int64_t up_index(bool transposed, int64_t row, int64_t col) {
  const int64_t within = transposed ? col * 2 * INNER + INNER + row : (INNER + row) * HIDDEN + col;
  return (int64_t)2 * INNER * HIDDEN + within;
}

static const struct {
  const char *config, *loader, *up;
  bool transposed;
} forms[] = {{TYPE("qwen3_moe"), "all", EXPERTS "1.up_proj.weight"},
             {TYPE("mixtral"), "all", EXPERTS "1.w3.weight"},
             {TYPE("llama4_text"), "all", EXPERTS "1.up_proj.weight", true},
             {TYPE("qwen3_vl_moe"), "vllm", EXPERTS "1.up_proj.weight"},
             {TYPE("qwen3_vl_moe"), "vllm", EXPERTS "1.up_proj.weight", true}};

START_TEST(a_stack_becomes_one_matrix_for_each_projection) {
  make_moe("in", forms[_i].config, forms[_i].transposed);
  poke("in", EXPERTS "gate_up_proj", up_index(forms[_i].transposed, 300, 7), -896);
  SUCCEEDS("convert", "in", "out", "--loader", forms[_i].loader);
  ASSERT_TYPE("out", EXPERTS "gate_up_proj", "absent");
  ASSERT_TYPE("out", forms[_i].up, "F8_E4M3[384,128]");
  ck_assert(value_at("out", forms[_i].up, 300 * HIDDEN + 7) == -448);
  SUCCEEDS("verify", "out", "--loader", forms[_i].loader);
  SUCCEEDS("compare", "in", "out", "--max-error", "0.03");
  SUCCEEDS("dequantize", "out", "back");
  SUCCEEDS("compare", "back", "out", "--max-error", "0.004");
}
END_TEST

START_TEST(dequantize_restores_the_stacks_that_transformers_needs) {
  make_moe("in", TYPE("llama4_text"), true);
  poke("in", EXPERTS "gate_up_proj", up_index(true, 300, 7), -896);
  SUCCEEDS("convert", "in", "out");
  SUCCEEDS("dequantize", "out", "back");
  ASSERT_TYPE("back", EXPERTS "gate_up_proj", "BF16[2,128,768]");
  ck_assert(value_at("back", EXPERTS "gate_up_proj", up_index(true, 300, 7)) == -896);
  SUCCEEDS("compare", "in", "back", "--max-error", "0.03");
}
END_TEST

START_TEST(kept_experts_of_llama_4_are_split_under_compressed_tensors) {
  make_moe("in", TYPE("llama4_text"), true);
  SUCCEEDS("convert", "in", "out", "--exclude", "experts");
  ASSERT_TYPE("out", EXPERTS "1.down_proj.weight", "BF16[128,384]");
  SUCCEEDS("compare", "in", "out", "--json");
  const json_t *tensors = json_object_get(printed(), "tensors");
  ck_assert(figure(json_object_get(tensors, EXPERTS "1.down_proj.weight"), "differing") == 0);
  SUCCEEDS("verify", "out");
  SUCCEEDS("convert", "out", "block", "--scheme", "block", "--exclude", "experts");
  ASSERT_TYPE("block", EXPERTS "down_proj", "BF16[2,384,128]");
}
END_TEST

START_TEST(under_tensor_experts_are_scaled_by_row) {
  make_moe("in", TYPE("qwen3_moe"), false);
  SUCCEEDS("convert", "in", "out", "--scheme", "tensor");
  ASSERT_TYPE("out", EXPERTS "1.gate_proj.weight_scale", "F32[384,1]");
  ASSERT_TYPE("out", LAYER "self_attn.o_proj.weight_scale", "F32[1]");
  SUCCEEDS("verify", "out");
}
END_TEST

START_TEST(stacks_come_back_under_their_published_names) {
  const spec *const published[] = {
      SPECS({LAYER "block_sparse_moe.input_linear.weight", "BF16", {2, 16, 4}},
            {LAYER "block_sparse_moe.output_linear.weight", "BF16", {2, 4, 8}}),
      SPECS({LAYER "moe.gate_proj.weight", "BF16", {2, 8, 4}},
            {LAYER "moe.up_proj.weight", "BF16", {2, 8, 4}},
            {LAYER "moe.down_proj.weight", "BF16", {2, 4, 8}})};
  make_model("in", _i ? TYPE("step3p7") : TYPE("granitemoe"), published[_i]);
  SUCCEEDS("convert", "in", "out", "--loader", "vllm");
  SUCCEEDS("dequantize", "out", "back");
  ASSERT_TYPE("back", published[_i][1].name, _i ? "BF16[2,8,4]" : "BF16[2,4,8]");
  SUCCEEDS("compare", "in", "back", "--max-error", "0.04");
}
END_TEST

static const struct {
  const char *config, *scheme, *why;
} for_vllm_only[] = {{TYPE("qwen3_moe"), "mx", "cannot apply mx scales"},
                     {TYPE("gemma4_text"), "dynamic", "only unquantized"},
                     {TYPE("llama4_text"), "block", "only unquantized"},
                     {TYPE("own"), "dynamic", "own code"}};

START_TEST(experts_that_only_vllm_reads_are_the_users_choice) {
  const char *scheme = for_vllm_only[_i].scheme;
  make_moe("in", for_vllm_only[_i].config, false);
  FAILS(for_vllm_only[_i].why, "convert", "in", "out", "--scheme", scheme);
  ASSERT_CONTAINS(fp8.err, "--loader vllm");
  ASSERT_CONTAINS(fp8.err, "--exclude 'experts'");
  ASSERT_NO_OUTPUT();
  SUCCEEDS("convert", "in", "kept", "--scheme", scheme, "--exclude", "experts");
  SUCCEEDS("verify", "kept");
  SUCCEEDS("convert", "in", "out", "--scheme", scheme, "--loader", "vllm");
  ASSERT_TYPE("out", EXPERTS "0.down_proj.weight", "F8_E4M3[128,384]");
}
END_TEST

START_TEST(on_a_gpu_transformers_reads_stacks_in_blocks) {
  make_moe("in", TYPE("mistral4"), false);
  FAILS("pass --loader transformers-gpu", "convert", "in", "out", "--scheme", "block");
  SUCCEEDS("convert", "in", "out", "--scheme", "block", "--loader", "transformers-gpu");
  ASSERT_TYPE("out", EXPERTS "gate_up_proj_scale_inv", "F32[2,6,1]");
  SUCCEEDS("compare", "in", "out", "--max-error", "0.03");
  SUCCEEDS("verify", "out", "--loader", "transformers-gpu");
  FAILS("1 problem", "verify", "out");
}
END_TEST

START_TEST(experts_that_no_loader_reads_are_kept) {
  make_moe("in", TYPE("gpt_oss"), true);
  SUCCEEDS("convert", "in", "out", "--loader", _i ? "vllm" : "all");
  ASSERT_CONTAINS(fp8.err, "no loader is known to read these experts");
  ASSERT_TYPE("out", EXPERTS "gate_up_proj", "BF16[2,128,768]");
  SUCCEEDS("verify", "out");
}
END_TEST

START_TEST(a_quantized_stack_is_split_with_its_scales) {
  const bool transposed = _i;
  make_model(
      "in",
      "{\"model_type\":\"qwen3_moe\",\"quantization_config\":{\"quant_method\":\"fp8\"" BLOCKS "}}",
      SPECS(
          {EXPERTS "gate_up_proj", "F8_E4M3", {2, transposed ? 384 : 512, transposed ? 512 : 384}},
          {EXPERTS "gate_up_proj_scale_inv", "F32", {2, transposed ? 3 : 4, transposed ? 4 : 3}},
          {EXPERTS "down_proj", "F8_E4M3", {2, transposed ? 256 : 384, transposed ? 384 : 256}},
          {EXPERTS "down_proj_scale_inv", "F32", {2, transposed ? 2 : 3, transposed ? 3 : 2}}));
  SUCCEEDS("convert", "in", "out", "--scheme", "block");
  SUCCEEDS("dequantize", "in", "plain", "--dtype", "f32");
  SUCCEEDS("compare", "plain", "out", "--max-error", "0.03");
}
END_TEST

TEST_CASES(experts) {
  tcase_add_loop_test(cases, a_stack_becomes_one_matrix_for_each_projection, 0,
                      sizeof forms / sizeof *forms);
  tcase_add_test(cases, dequantize_restores_the_stacks_that_transformers_needs);
  tcase_add_test(cases, kept_experts_of_llama_4_are_split_under_compressed_tensors);
  tcase_add_test(cases, under_tensor_experts_are_scaled_by_row);
  tcase_add_loop_test(cases, stacks_come_back_under_their_published_names, 0, 2);
  tcase_add_loop_test(cases, experts_that_only_vllm_reads_are_the_users_choice, 0,
                      sizeof for_vllm_only / sizeof *for_vllm_only);
  tcase_add_test(cases, on_a_gpu_transformers_reads_stacks_in_blocks);
  tcase_add_loop_test(cases, experts_that_no_loader_reads_are_kept, 0, 2);
  tcase_add_loop_test(cases, a_quantized_stack_is_split_with_its_scales, 0, 2);
}
