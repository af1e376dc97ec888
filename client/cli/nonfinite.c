#include "client/cli/nonfinite.h"

#include <inttypes.h>
#include <stdio.h>

void cli_nonfinite_add(cli_nonfinite *met, const char *name, bool held, int64_t overflowed) {
  if (held && met->holding.count++ == 0) met->holding.first = name;
  if (overflowed && met->overflowing.count++ == 0) met->overflowing.first = name;
  met->overflowed += overflowed;
}

static void warn_of(const char *what, struct cli_culprits tensors) {
  if (tensors.count == 1) cli_warn("%s in tensor '%s'", what, tensors.first);
  if (tensors.count > 1)
    cli_warn("%s in %" PRId64 " tensors, first in '%s'", what, tensors.count, tensors.first);
}

void cli_nonfinite_warn(const cli_nonfinite *met) {
  warn_of("Inf or NaN", met->holding);
  warn_of("values past the range of the output's dtype became Inf", met->overflowing);
}

void cli_nonfinite_print(const cli_nonfinite *met) {
  if (met->overflowed)
    printf("  error   %" PRId64 " value%s overflowed to Inf\n", met->overflowed,
           cli_plural(met->overflowed));
}

void cli_nonfinite_add_json(const cli_nonfinite *met, json_t *report) {
  json_object_update_new(report,
                         json_pack("{sb sI}", "overflow", met->holding.count || met->overflowed,
                                   "overflowed", (json_int_t)met->overflowed));
}
