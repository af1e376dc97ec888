/* FP4 in single files, which `fp8 quantize` writes. */
#include "fixture.h"

static const struct {
  const char *scaling, *scales;
  double error;
} ways[] = {{"nv", "F8_E4M3[2,40,5]", 0.11},
            {"nv2d", "F8_E4M3[2,3,5]", 0.12},
            {"mx", "F8_E8M0[2,40,3]", 0.17}};

START_TEST(a_file_goes_there_and_back) {
  use_transport(_i);
  make_file("in.safetensors", SPECS({"w", "BF16", {2, 40, 70}}, {"odd", "F32", {3}}), 0);
  SUCCEEDS("quantize", "in.safetensors", "q.safetensors", "--format", "e2m1", "--scaling",
           ways[_i].scaling, "--json");
  ASSERT_CONTAINS(fp8.err, "odd");
  ASSERT_TYPE("q.safetensors", "w", "F4[2,40,70]");
  ASSERT_TYPE("q.safetensors", "w_scale_inv", ways[_i].scales);
  ASSERT_TYPE("q.safetensors", "odd", "F32[3]");
  SUCCEEDS("verify", "q.safetensors");
  SUCCEEDS("dequantize", "q.safetensors", "back.safetensors", "--dtype", "f32");
  SUCCEEDS("compare", "q.safetensors", "back.safetensors", "--max-error", "0");
  SUCCEEDS("compare", "in.safetensors", "back.safetensors", "--json");
  const json_t *w = json_object_get(json_object_get(printed(), "tensors"), "w");
  ck_assert(figure(w, "relative_rms") > 0.05 && figure(w, "relative_rms") < ways[_i].error);
  FAILS("is already e2m1", "quantize", "q.safetensors", "twice.safetensors");
  SUCCEEDS("quantize", "q.safetensors", "fp8.safetensors", "--requantize", "--scaling", "row");
  SUCCEEDS("compare", "back.safetensors", "fp8.safetensors", "--max-error", "0.04");
}
END_TEST

/* Its amax lies in the last of several windows, and must scale the first one too. */
START_TEST(a_tensor_scale_spans_the_windows) {
  const int64_t count = (int64_t)40 << 20;
  make_file("in.safetensors", SPECS({"w", "BF16", {count / 4096, 4096}, .sparse = true}), 0);
  poke("in.safetensors", "w", 0, 1.5F);
  poke("in.safetensors", "w", count - 1, -3);
  SUCCEEDS("quantize", "in.safetensors", "q.safetensors", "--format", "e2m1");
  ck_assert(value_at("q.safetensors", "w_global_scale_inv", 0) == 1 / 896.0F);
  ck_assert(value_at("q.safetensors", "w_scale_inv", 0) == 224);
  SUCCEEDS("compare", "in.safetensors", "q.safetensors", "--max-error", "1e-6");
}
END_TEST

TEST_CASES(fp4_files) {
  tcase_add_loop_test(cases, a_file_goes_there_and_back, 0, TRANSPORTS);
  tcase_add_test(cases, a_tensor_scale_spans_the_windows);
}
