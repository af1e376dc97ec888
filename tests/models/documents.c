/* config.json and the index, as real tools write them. */
#include <unistd.h>

#include "fixture.h"
#include "models/document.h"

#define INDEX "in/model.safetensors.index.json"

static const char odd_config[] = "{\n"
                                 "  \"z_first\": 1e-05,\n"
                                 "  \"rope_theta\": 10000.0,\n"
                                 "  \"tenth\": 0.1,\n"
                                 "  \"limits\": [\n"
                                 "    -Infinity,\n"
                                 "    Infinity,\n"
                                 "    NaN,\n"
                                 "    1E400,\n"
                                 "    -0.0\n"
                                 "  ],\n"
                                 "  \"model_max_length\": 1000000000000000019884624838656,\n"
                                 "  \"NaN \\\" 1.5\": \"\\u4E2D Infinity\",\n"
                                 "  \"lone\\u0000\": \"\\ud83d\",\n"
                                 "  \"marked\": \"\\u000131\",\n"
                                 "  \"a_last\": null\n"
                                 "}\n";

START_TEST(a_config_survives_the_round_trip_byte_for_byte) {
  make_llama("in");
  write_text("in/config.json", odd_config);
  SUCCEEDS("convert", "in", "out");
  SUCCEEDS("dequantize", "out", "back");
  assert_same_files("in/config.json", "back/config.json");
}
END_TEST

START_TEST(byte_order_marks_are_read) {
  static const struct {
    const char *text;
    size_t size;
  } texts[] = {{"\xEF\xBB\xBF{\"a\":\r\n1}", 12},
               {"\xFF\xFE{\0\"\0a\0\"\0:\0001\0}\0", 16},
               {"\xFE\xFF\0{\0\"\0a\0\"\0:\0001\0}", 16}};
  json_t *root;
  ASSERT_OK(model_document_parse(texts[_i].text, texts[_i].size, &root, &test_error));
  ck_assert_int_eq(json_integer_value(json_object_get(root, "a")), 1);
  json_decref(root);
}
END_TEST

START_TEST(names_in_any_script_are_escaped_in_the_index) {
  make_model("in", LLAMA,
             SPECS({"\xE4\xB8\xAD.0.fc.weight", "F32", {4, 4}}, {"b", "F32", {1}, .shard = 1}));
  SUCCEEDS("convert", "in", "out");
  char *index = test_read_file("out/model.safetensors.index.json", NULL);
  ASSERT_CONTAINS(index, "\"\\u4E2D.0.fc.weight_scale\"");
  free(index);
  SUCCEEDS("verify", "out");
}
END_TEST

START_TEST(a_broken_config_is_named) {
  static const char *const configs[][2] = {
      {"", "in/config.json: not valid JSON"},
      {"{\n\"a\": 1.5,\n\"b\": 1.2.3}", "at line 3"},
      {"{\"a\": \"\\u12\"}", "not valid JSON"},
      {"{1.5: 2}", "not valid JSON"},
      {"[]", "expected a JSON object"},
      {FP8_CONFIG(",\"weight_block_size\":[0,128]"), "weight_block_size must be two positive"},
      {FP8_CONFIG(",\"ignored_layers\":\"lm_head\""), "ignored_layers must be a list"},
      {COMPRESSED_CONFIG("\"strategy\":\"channel\"", ",\"ignore\":[\"re:(\"]"),
       "not a regular expression"},
      {COMPRESSED_CONFIG("\"strategy\":\"attn_head\"", ""), "\"attn_head\" are not supported"},
  };
  make_llama("in");
  for (size_t i = 0; i < sizeof configs / sizeof *configs; i++) {
    write_text("in/config.json", configs[i][0]);
    FAILS(configs[i][1], "convert", "in", "out");
  }
  ck_assert_int_eq(unlink("in/config.json"), 0);
  FAILS("has no config.json", "convert", "in", "out");
  ASSERT_NO_OUTPUT();
}
END_TEST

static void write_index(const char *file) {
  json_t *index = json_pack("{s{ss} s{si si}}", "weight_map", "a.0.fc.weight", file, "metadata",
                            "total_parameters", 16, "total_size", -5);
  ck_assert_int_eq(json_dump_file(index, INDEX, 0), 0);
  json_decref(index);
}

START_TEST(an_index_cannot_leave_its_directory) {
  make_model("beside", LLAMA, SPECS({"a.0.fc.weight", "F32", {4, 4}}));
  write_text("in/config.json", LLAMA);
  char absolute[PATH_MAX];
  ck_assert_ptr_nonnull(realpath("beside/model.safetensors", absolute));
  const char *const files[] = {"../beside/model.safetensors", absolute,
                               "./x/../../beside/model.safetensors", "..", ""};
  for (size_t i = 0; i < sizeof files / sizeof *files; i++) {
    write_index(files[i]);
    FAILS("outside the model's directory", "convert", "in", "out");
    FAILS("outside the model's directory", "verify", "in");
  }
  ASSERT_NO_OUTPUT();
}
END_TEST

START_TEST(json_past_its_limits_is_refused_quickly) {
  static const struct {
    const char *piece, *message;
    int count;
  } cases[] = {{"[", "nested past the limit of 32", 33},
               {"{},", "limit of 250000 objects", 250000},
               {"0,", "limit of 1000000 values", 1000000}};
  make_llama("in");
  FILE *file = fopen("in/config.json", "w");
  fputs("{\"x\":[", file);
  for (int i = 0; i < cases[_i].count; i++) fputs(cases[_i].piece, file);
  fputs("0]}", file);
  fclose(file);
  FAILS(cases[_i].message, "convert", "in", "out");
}
END_TEST

START_TEST(an_index_left_behind_is_passed_over) {
  make_model("in", LLAMA, SPECS({"a.0.fc.weight", "F32", {4, 4}}));
  write_index("model-00001-of-00002.safetensors");
  SUCCEEDS("convert", "in", "out");
  ASSERT_CONTAINS(fp8.err, "model.safetensors is used");
  SUCCEEDS("verify", "out");
}
END_TEST

TEST_CASES(documents) {
  tcase_add_test(cases, a_config_survives_the_round_trip_byte_for_byte);
  tcase_add_loop_test(cases, byte_order_marks_are_read, 0, 3);
  tcase_add_test(cases, names_in_any_script_are_escaped_in_the_index);
  tcase_add_test(cases, a_broken_config_is_named);
  tcase_add_test(cases, an_index_cannot_leave_its_directory);
  tcase_add_loop_test(cases, json_past_its_limits_is_refused_quickly, 0, 3);
  tcase_add_test(cases, an_index_left_behind_is_passed_over);
}
