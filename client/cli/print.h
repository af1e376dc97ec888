/* What commands print: warnings, tables and JSON. */
#pragma once

#include "client/cli/progress.h"
#include "client/cli/text.h"

/* One line on standard error, escaped. */
__attribute__((format(printf, 1, 2))) void cli_warn(const char *format, ...);

/* A JSON number, or the string "inf", "-inf" or "nan". */
json_t *cli_json_number(double value);
/* A JSON string of any name or path. */
json_t *cli_json_text(const char *text);
/* Prints one line and releases `value`. NULL means that memory ran out. */
fp8d_status cli_print_json(cli *c, json_t *value);

/* Columns that are as wide as their content. `align` has an 'l' or 'r' for each; cells are added
 * row by row, headings first, and escaped. A zeroed table with `align` set is ready for use. */
typedef struct cli_table {
  const char *align;
  char **cells;
  size_t count, capacity;
  bool failed;
} cli_table;

__attribute__((format(printf, 2, 3))) void cli_cell(cli_table *table, const char *format, ...);
/* Adds a cell for each part of "name|dtype|shape". */
void cli_headings(cli_table *table, const char *headings);
/* Prints and frees. */
fp8d_status cli_print_table(cli *c, cli_table *table);
