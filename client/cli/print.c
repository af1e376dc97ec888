#include "client/cli/print.h"

#include <math.h>
#include <stdarg.h>
#include <stdio.h>
#include <stdlib.h>

#include "files/entry.h"

void cli_warn(const char *format, ...) {
  char text[2048];
  va_list arguments;
  va_start(arguments, format);
  vsnprintf(text, sizeof text, format, arguments);
  va_end(arguments);
  fflush(stdout);
  cli_progress_clear();
  fprintf(stderr, "fp8: warning: %s\n", cli_safe(text).text);
}

json_t *cli_json_number(double value) {
  if (isfinite(value)) return json_real(value);
  if (isnan(value)) return json_string("nan");
  return json_string(value > 0 ? "inf" : "-inf");
}

json_t *cli_json_text(const char *text) { return file_name_json(text); }

fp8d_status cli_print_json(cli *c, json_t *value) {
  if (!value) return fp8_fail_memory(&c->error);
  cli_progress_end();
  json_dumpf(value, stdout, JSON_ENSURE_ASCII | JSON_ENCODE_ANY);
  putchar('\n');
  json_decref(value);
  return FP8D_OK;
}

void cli_cell(cli_table *table, const char *format, ...) {
  if (table->count == table->capacity) {
    char **cells = reallocarray(table->cells, 2 * table->capacity + 64, sizeof *cells);
    if (!cells) {
      table->failed = true;
      return;
    }
    table->cells = cells;
    table->capacity = 2 * table->capacity + 64;
  }
  char text[2048];
  va_list arguments;
  va_start(arguments, format);
  vsnprintf(text, sizeof text, format, arguments);
  va_end(arguments);
  table->cells[table->count] = strdup(cli_safe(text).text);
  table->failed |= !table->cells[table->count++];
}

void cli_headings(cli_table *table, const char *headings) {
  for (int length;; headings += length + 1) {
    length = (int)strcspn(headings, "|");
    cli_cell(table, "%.*s", length, headings);
    if (!headings[length]) return;
  }
}

static void print_cells(const cli_table *table) {
  enum { MAX_COLUMNS = 32, WIDEST = 72 }; /* one longer cell does not widen its column */
  const size_t columns = strnlen(table->align, MAX_COLUMNS);
  int widths[MAX_COLUMNS] = {0};
  for (size_t i = 0; i < table->count; i++) {
    const int width = cli_text_width(table->cells[i]);
    if (width > widths[i % columns] && width <= WIDEST) widths[i % columns] = width;
  }
  int owed = 0; /* spaces that are printed only if text follows */
  for (size_t i = 0; i < table->count; i++) {
    const size_t column = i % columns;
    const int padding = (int)fp8_max(0, widths[column] - cli_text_width(table->cells[i]));
    if (table->align[column] == 'r') owed += padding;
    if (*table->cells[i]) {
      printf("%*s%s", owed, "", table->cells[i]);
      owed = 0;
    }
    owed += 2 + (table->align[column] == 'r' ? 0 : padding);
    if (column + 1 == columns) {
      putchar('\n');
      owed = 0;
    }
  }
}

fp8d_status cli_print_table(cli *c, cli_table *table) {
  const bool failed = table->failed;
  cli_progress_end();
  if (!failed) print_cells(table);
  for (size_t i = 0; i < table->count; i++) free(table->cells[i]);
  free(table->cells);
  *table = (cli_table){.align = table->align};
  return failed ? fp8_fail_memory(&c->error) : FP8D_OK;
}
