/* The options by which `fp8 selftest` and `fp8 vectors` choose cases. */
#pragma once

#include <string.h>

#include "client/cli/cli.h"
#include "conformance/conformance.h"

/* clang-format off */
#define CLI_CASE_OPTIONS(default_filter)                                                           \
  {"level", CLI_CHOICE, "quick|standard|full", "How many cases (default: standard)"},              \
  {"seed", CLI_INTEGER, "N", "Picks the combinations and their data (default: 0)"},                \
  {"filter", CLI_TEXT, "PARTS",                                                                    \
   "Only cases whose name holds one of these comma-separated parts, and none of those that "       \
   "start with '-' (default: " default_filter ")"}
/* clang-format on */

static inline const char *cli_level(const cli *c) { return cli_text(c, "level", "standard"); }

static inline conf_options cli_case_options(const cli *c, const char *default_filter) {
  conf_options options = {.seed = (uint64_t)cli_integer(c, "seed", 0),
                          .filter = cli_text(c, "filter", default_filter),
                          .level = CONF_LEVEL_STANDARD};
  if (strcmp(cli_level(c), "quick") == 0) options.level = CONF_LEVEL_QUICK;
  if (strcmp(cli_level(c), "full") == 0) options.level = CONF_LEVEL_FULL;
  return options;
}
