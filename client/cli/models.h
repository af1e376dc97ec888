/* What the commands that write or check a model share. */
#pragma once

#include "client/cli/input.h"
#include "models/build.h"
#include "models/planner.h"
#include "models/report_json.h"

/* What --loader says. */
model_audience cli_audience(const cli *c);

void cli_print_warnings(const model_notes *warnings);

/* Writes everything of the plan for OUT, but does not publish it. `build` must start zeroed; close
 * it in any case. */
fp8d_status cli_build_model(cli *c, model_rewrite *plan, model_build *build);

/* In dequantize_model.c. */
fp8d_status cli_dequantize_model(cli *c);

/* In convert_report.c. */
fp8d_status cli_print_conversion(cli *c, const model_outcome *outcome);
