/* Telling of Inf and NaN in what a command has written. */
#pragma once

#include "client/cli/print.h"

/* Zeroed, it is ready for use. */
typedef struct cli_nonfinite {
  struct cli_culprits {
    const char *first;
    int64_t count;
  } holding, overflowing; /* tensors */
  int64_t overflowed;     /* values */
} cli_nonfinite;

/* A tensor that `held` Inf or NaN already, or of which some finite values `overflowed` to Inf. */
void cli_nonfinite_add(cli_nonfinite *met, const char *name, bool held, int64_t overflowed);

void cli_nonfinite_warn(const cli_nonfinite *met);

/* A line of the closing report, if any value overflowed. */
void cli_nonfinite_print(const cli_nonfinite *met);

/* Sets "overflow", for any Inf or NaN, and the count "overflowed". */
void cli_nonfinite_add_json(const cli_nonfinite *met, json_t *report);
