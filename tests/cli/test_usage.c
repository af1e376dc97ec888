/* Parsing, and what is generated from the tables of commands. */
#include <stdlib.h>

#include "tests/cli/run.h"

static const char *const misuses[][2] = {
    {"", "a command is missing"},
    {"quantise a b", "unknown command 'quantise'"},
    {"--json norm a", "'--json' must follow a command"},
    {"quantize a", "OUT is missing (see 'fp8 quantize --help')"},
    {"norm a b", "unexpected argument 'b'"},
    {"norm a --fast", "unknown option '--fast'"},
    {"norm a --json=1", "takes no value"},
    {"norm a --threads", "needs a value"},
    {"norm a --threads -1", "not negative"},
    {"norm a --threads 2x", "whole number"},
    {"norm a --device tpu", "auto|cpu|cuda:N"},
    {"norm a --timeout -1", "negative"},
    {"norm a --amax --mean", "cannot go with"},
    {"quantize a b --format e4m3", "e4m3fn|e5m2|e4m3fnuz|e5m2fnuz|e2m1, not 'e4m3'"},
    {"quantize a b --scale nan", "finite number"},
    {"quantize a b --scale 0", "positive"},
    {"quantize a b --scale 1e39", "fit f32"},
    {"quantize a b --scale 2 --scaling row", "tensor only"},
    {"quantize a b --mx-floor", "mx only"},
    {"quantize a b.pt", "only safetensors and .npy are written, not .pt"},
    {"quantize a -", "not standard output"},
    {"dequantize . b.gguf", "not .gguf"},
    {"save b.pt", "not .pt"},
    {"norm . --input-scaling row", "is for tensor files"},
    {"inspect . --input-scaling row", "is for tensor files"},
    {"compare . . --input-scaling row", "is for tensor files"},
    {"tensor put . --input-scaling row", "is for tensor files"},
    {"dequantize . b.safetensors", "so OUT is one too"},
    {"convert a b --max-error 3", "3% is 0.03"},
    {"convert a b --report r.json", "--report writes HTML"},
    {"scale a b", "give --factor"},
    {"status --interval 2", "for --watch"},
    {"completion csh", "bash, zsh or fish"},
    {"\033[2J", "\\x1B[2J"},
};

START_TEST(wrong_usage_exits_with_2) { FP8_FAILS(2, misuses[_i][1], "%s", misuses[_i][0]); }
END_TEST

START_TEST(options_may_stand_anywhere_before_a_double_dash) {
  FP8("sample --seed 1 --seed=2 -- --x.npy");
  FP8("sample y.npy --seed 2");
  expect_same_files("--x.npy", "y.npy");
}
END_TEST

/* The overview has a line "  NAME  Summary" for each command, up to its examples. */
START_TEST(every_command_has_help_with_examples_and_is_in_the_manual) {
  char *overview = strdup(FP8("--help"));
  *strstr(overview, "Try it:") = 0;
  FP8("manual");
  char *manual = test_read_file(fp8.out_path, NULL);
  int count = 0;
  for (char *name = overview; (name = strstr(name, "\n  "));) {
    name += 3;
    if (*name == ' ') continue;
    char text[64];
    const int length = (int)(strstr(name, "  ") - name);
    snprintf(text, sizeof text, "Usage: fp8 %.*s ", length, name);
    ASSERT_CONTAINS(FP8("%.*s --help", length, name), text);
    ASSERT_CONTAINS(fp8.out, "\nExamples:\n  ");
    snprintf(text, sizeof text, ".SS \"fp8 \\&%.*s", length, name);
    ASSERT_CONTAINS(manual, text);
    count++;
  }
  ck_assert_int_ge(count, 10);
  free(overview);
  free(manual);
}
END_TEST

START_TEST(bash_completes_commands_options_and_choices) {
  static const char *const lines[][2] = {{"fp8 deq", "dequantize\n"},
                                         {"fp8 quantize a b --no", "--no-saturate\n"},
                                         {"fp8 quantize --format e5", "e5m2 e5m2fnuz\n"},
                                         {"fp8 quantize --scaling = b", "block\n"},
                                         {"fp8 inspect --ser", "\n"}};
  const char *script = "eval \"$(\"$0\" completion bash)\"; COMP_WORDS=($1); "
                       "COMP_CWORD=$((${#COMP_WORDS[@]} - 1)); _fp8; echo \"${COMPREPLY[*]}\"";
  TEST_START(&fp8, "/bin/bash", "-c", script, test_program("fp8"), lines[_i][0]);
  ck_assert_str_eq(fp8_succeeds(), lines[_i][1]);
}
END_TEST

TEST_CASES(usage) {
  tcase_add_loop_test(cases, wrong_usage_exits_with_2, 0, sizeof misuses / sizeof *misuses);
  tcase_add_test(cases, options_may_stand_anywhere_before_a_double_dash);
  tcase_add_test(cases, every_command_has_help_with_examples_and_is_in_the_manual);
  tcase_add_loop_test(cases, bash_completes_commands_options_and_choices, 0, 5);
}
