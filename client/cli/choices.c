/* The lists of dtypes and scalings that options offer. */
#include <stdio.h>

#include "client/cli/frame.h"
#include "core/scheme.h"

cli_choice_lists cli_choices;

static void add_choice(char *list, size_t size, const char *name) {
  const size_t used = strlen(list);
  snprintf(list + used, size - used, "%s%s", used ? "|" : "", name);
}

void cli_list_choices(void) {
  cli_choice_lists *lists = &cli_choices;
  for (const fp8_dtype_info *row = fp8_dtypes; row->dtype; row++) {
    add_choice(lists->dtypes, sizeof lists->dtypes, row->name);
    if (fp8_is_float(row->dtype)) add_choice(lists->floats, sizeof lists->floats, row->name);
    if (fp8_is_fp8(row->dtype)) add_choice(lists->formats, sizeof lists->formats, row->name);
    if (fp8_is_format(row->dtype))
      add_choice(lists->all_formats, sizeof lists->all_formats, row->name);
  }
  for (const fp8_scaling *scaling = fp8_scalings; scaling->name; scaling++)
    add_choice(lists->scalings, sizeof lists->scalings, scaling->name);
}
