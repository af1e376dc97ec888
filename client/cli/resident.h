/* What the commands on resident tensors and recipes share. */
#pragma once

#include "client/cli/tensors.h"
#include "files/store/record.h"
#include "files/store/transfer.h"

/* How a new quantized tensor is kept. */
#define CLI_STORAGE_OPTIONS                                                                        \
  {"format", CLI_CHOICE, cli_choices.all_formats,                                                  \
   "The format of the codes (default: FP8D_DEFAULT_FORMAT, else e4m3fn)"},                         \
      {"scaling", CLI_CHOICE, cli_choices.scalings,                                                \
       "What shares a scale (default: tensor, or nv for e2m1)"},                                   \
      {"heuristic", CLI_CHOICE, "memory|performance",                                              \
       "performance keeps a transpose beside the data (default: memory)"},                         \
      {"pow2", CLI_SWITCH, NULL, "Round scales down to a power of two"},                           \
      {"epsilon", CLI_NUMBER, "X", "The least amax that a scale is derived from (default: 0)"},    \
      {"no-saturate", CLI_SWITCH, NULL, "Let overflow give Inf or NaN, not the largest value"},    \
      {"mx-floor", CLI_SWITCH, NULL, "Choose mx scales by the OCP rule, which may clip"},          \
      {"search", CLI_SWITCH, NULL, "For e2m1: give each tile the scale with the least error"},     \
      {"recipe", CLI_TEXT, "NAME", "Take the scale from this recipe, and report amaxes to it"}, {  \
    "slot", CLI_INTEGER, "N", "The first slot of the recipe to use (default: 0)"                   \
  }

/* FP8D_OP_CREATE, without its list, as those options describe it. */
fp8d_op cli_create_op(const cli *c);

/* Runs a batch on a daemon. With --json, it then prints {"ok": true}. */
fp8d_status cli_change_state(cli *c, const fp8d_op *ops, size_t count);
fp8d_status cli_print_done(cli *c);

/* The report of FP8D_OP_DESCRIBE from a daemon. */
fp8d_status cli_describe(cli *c, fp8d_list names, const char *recipe, json_t **report);

/* The command's arguments from `first` on, as resident tensors. */
fp8d_status cli_named_tensors(cli *c, size_t first, fp8d_list *list);

static inline const char *cli_field(const json_t *object, const char *key) {
  const char *text = json_string_value(json_object_get(object, key));
  return text ? text : "";
}

static inline long long cli_count(const json_t *object, const char *key) {
  return json_integer_value(json_object_get(object, key));
}
