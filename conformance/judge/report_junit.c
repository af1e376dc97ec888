/* A test for each case, and one more whose failure is the whole report. */
#include <stdlib.h>
#include <string.h>

#include "conformance/judge/report.h"
#include "files/markup.h"

static void print_case(FILE *out, const char *suite, const json_t *c) {
  const char *outcome = judge_text_at(c, "outcome");
  fprintf(out, "  <testcase classname=\"%s\" name=\"%s\">", suite, judge_text_at(c, "name"));
  if (strcmp(outcome, "differ") == 0) {
    fprintf(out, "<failure message=\"%lld elements differ\"/>", judge_count_at(c, "mismatches"));
  } else if (strcmp(outcome, "passed") != 0) {
    fprintf(out, "<%s message=\"", strcmp(outcome, "skipped") == 0 ? "skipped" : "error");
    file_put_markup_text(out, judge_text_at(c, "reason"));
    fputs("\"/>", out);
  }
  fputs("</testcase>\n", out);
}

static void print_verdict(FILE *out, const char *suite, const json_t *report) {
  fprintf(out, "  <testcase classname=\"%s\" name=\"verdict\">", suite);
  if (!json_is_true(json_object_get(report, "ok"))) {
    fputs("<failure message=\"", out);
    judge_print_headline(out, report);
    fputs("\">", out);
    char *text = judge_render(judge_print_text, report);
    for (char *rest = text; rest;) {
      file_put_markup_text(out, strsep(&rest, "\n"));
      fputs("\n", out);
    }
    free(text);
    fputs("</failure>", out);
  }
  fputs("</testcase>\n", out);
}

void judge_print_junit(FILE *out, const json_t *report) {
  const json_t *counts = json_object_get(report, "counts");
  const json_t *cases = json_object_get(report, "cases");
  const char *suite = judge_text_at(json_object_get(report, "question"), "op");
  fprintf(out,
          "<?xml version=\"1.0\" encoding=\"UTF-8\"?>\n<testsuite name=\"fp8 judge\" tests=\"%zu\" "
          "failures=\"%lld\" errors=\"%lld\" skipped=\"%lld\">\n",
          json_array_size(cases) + 1,
          judge_count_at(counts, "differ") + !json_is_true(json_object_get(report, "ok")),
          judge_count_at(counts, "failed"), judge_count_at(counts, "skipped"));
  print_verdict(out, suite, report);
  for (size_t i = 0; i < json_array_size(cases); i++)
    print_case(out, suite, json_array_get(cases, i));
  fputs("</testsuite>\n", out);
}
