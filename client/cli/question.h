/* The options by which `fp8 judge` and `fp8 vectors` say what is judged. */
#pragma once

#include "client/cli/cli.h"
#include "conformance/judge/judge.h"

/* clang-format off */
#define CLI_QUESTION_OPTIONS(op_help)                                                              \
  {"op", CLI_CHOICE, JUDGE_OPERATION_NAMES, op_help},                                              \
  {"format", CLI_CHOICE, cli_choices.all_formats, "Its format (default: e4m3fn)"},                 \
  {"scaling", CLI_TEXT, "NAME",                                                                    \
   "Its scaling, or none for a cast or dequantize with no scale (default: tensor; nv for e2m1)"},  \
  {"dtypes", CLI_TEXT, "LIST", "A limit: the floats that it takes (default: f32,f16,bf16)"},       \
  {"multiple-of", CLI_TEXT, "N|RxC", "A limit: what the columns, or rows and columns, must be a multiple of"}, \
  {"values", CLI_CHOICE, JUDGE_VALUES_NAMES, "A limit: the values that it takes (default: all)"}
/* clang-format on */

/* The first of those options that is given, or NULL. */
const char *cli_question_option(const cli *c);

/* Sets the trial's question from them and --seed, and makes its cases. */
fp8d_status cli_make_cases(cli *c, judge_trial *trial);
