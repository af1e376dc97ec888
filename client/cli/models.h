/* What the commands that write or check a model share. */
#pragma once

#include "client/cli/input.h"
#include "models/build.h"
#include "models/planner.h"

void cli_print_warnings(const model_notes *warnings);

/* Writes everything of the plan for OUT, but does not publish it. `build` must start zeroed; close
 * it in any case. */
fp8d_status cli_build_model(cli *c, model_rewrite *plan, model_build *build);

/* In dequantize_model.c. */
fp8d_status cli_dequantize_model(cli *c);

/* How a conversion went; in convert_report.c. */
typedef struct cli_conversion {
  const model_rewrite *plan;
  bool dry_run, written;
  size_t resumed_shards;
  double seconds;
} cli_conversion;

fp8d_status cli_print_conversion(cli *c, const cli_conversion *conversion);
