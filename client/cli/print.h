/* What commands print: sizes, names, tables, JSON and the progress bar. */
#pragma once

#include "client/cli/cli.h"

/* Text for use within one expression: printf("%s", cli_size(bytes).text) */
typedef struct cli_short_text {
  char text[32];
} cli_short_text;

typedef struct cli_long_text {
  char text[1024];
} cli_long_text;

cli_short_text cli_size(int64_t bytes);      /* "512 B", "1.50 GiB" */
cli_short_text cli_duration(double seconds); /* "12 ms", "3.2 s", "4 min 05 s" */
cli_long_text cli_safe(const char *text);    /* escaped for a terminal; a long one ends in "..." */
static inline const char *cli_plural(int64_t count) { return count == 1 ? "" : "s"; }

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

/* The columns that UTF-8 text takes on a terminal. */
int cli_text_width(const char *text);

/* The one progress bar, on standard error if that is a terminal and --quiet is not given. The
 * frame ends it before it prints an error. */
void cli_progress_start(const cli *c, int64_t total_bytes);
void cli_progress_add(int64_t bytes, const char *label);
void cli_progress_clear(void); /* until it is next drawn */
void cli_progress_end(void);   /* safe in a signal handler */
