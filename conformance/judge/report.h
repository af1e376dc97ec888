/* A report of judge_run in the forms that people and CI systems read. */
#pragma once

#include <jansson.h>
#include <stdio.h>

typedef void judge_printer(FILE *out, const json_t *report);

judge_printer judge_print_text, judge_print_junit, judge_print_page;

/* What a printer prints, to free(); NULL if memory runs out. */
char *judge_render(judge_printer *print, const json_t *report);

/* ---- For the printers ------------------------------------------------------------------------ */

/* One line without its end, such as "quantize to e4m3fn by row: a fault". */
judge_printer judge_print_headline;

static inline const char *judge_text_at(const json_t *object, const char *key) {
  const char *text = json_string_value(json_object_get(object, key));
  return text ? text : "";
}

static inline long long judge_count_at(const json_t *object, const char *key) {
  return json_integer_value(json_object_get(object, key));
}
