/* One HTML file with no scripts: the text of the report, and two plots of where its errors lie. */
#include <math.h>
#include <stdlib.h>
#include <string.h>

#include "conformance/judge/report.h"
#include "files/markup.h"

/* The plots' frame, in the units of their viewBox. */
enum { WIDTH = 900, HEIGHT = 250, LEFT = 56, TOP = 10, BOTTOM = 205 };

static const char head[] =
    "<!doctype html>\n<html lang=en><meta charset=utf-8>\n"
    "<meta name=viewport content=\"width=device-width,initial-scale=1\">\n"
    "<meta http-equiv=Content-Security-Policy content=\"default-src 'none';style-src "
    "'unsafe-inline'\">\n"
    "<title>fp8 judge</title>\n<style>\n"
    ":root{color-scheme:light dark}\n"
    "body{font:15px/1.5 system-ui,sans-serif;max-width:58rem;margin:2rem auto;padding:0 1rem}\n"
    "h1{font-size:1.5rem}h2{font-size:1.1rem;margin-top:2rem}pre{white-space:pre-wrap}\n"
    "svg{width:100%}text{fill:currentColor;font-size:12px}line{stroke:#8885}\n"
    "rect{fill:#cc3311}.frame{fill:none;stroke:#888}\n"
    "td,th{text-align:left;padding:.1rem 1.5rem .1rem 0}summary{cursor:pointer;margin-top:2rem}\n"
    "</style>\n";

static void print_lines(FILE *out, const json_t *report) {
  char *text = judge_render(judge_print_text, report);
  char *rest = text;
  fputs("<h1>", out);
  if (rest) file_put_markup_text(out, strsep(&rest, "\n"));
  fputs("</h1>\n<pre>", out);
  while (rest) {
    file_put_markup_text(out, strsep(&rest, "\n"));
    if (rest) fputs("\n", out);
  }
  fputs("</pre>\n", out);
  free(text);
}

static double share_of(const json_t *bin) {
  return (double)judge_count_at(bin, "mismatches") / (double)judge_count_at(bin, "elements");
}

static void print_bar(FILE *out, const json_t *bin, double left, double width, double most,
                      int is_labelled) {
  /* A single mismatch among millions stays visible. */
  const double height = share_of(bin) > 0 ? fmax(share_of(bin) / most * (BOTTOM - TOP), 1.5) : 0;
  char label[32] = "NaN, Inf";
  if (json_is_integer(json_object_get(bin, "binade")))
    snprintf(label, sizeof label, "2^%lld", judge_count_at(bin, "binade"));
  else
    is_labelled = 1;
  fprintf(out,
          "<rect x=%.1f y=%.1f width=%.1f height=%.1f><title>%s: %lld of %lld</title></rect>\n",
          left + 1, BOTTOM - height, width - 2, height, label, judge_count_at(bin, "mismatches"),
          judge_count_at(bin, "elements"));
  if (is_labelled)
    fprintf(out, "<text x=%.1f y=%d text-anchor=middle>%s</text>\n", left + width / 2, BOTTOM + 16,
            label);
}

static void print_magnitudes(FILE *out, const json_t *bins) {
  const size_t count = json_array_size(bins);
  double most = 0;
  for (size_t i = 0; i < count; i++) most = fmax(most, share_of(json_array_get(bins, i)));
  if (most == 0) return;
  fprintf(out,
          "<h2>By magnitude</h2>\n<p>The share of results that differ, by their magnitude; for "
          "codes, after scaling. "
          "The first bar also has zero and all that is smaller.</p>\n<svg viewBox=\"0 0 %d %d\" "
          "role=img>\n",
          WIDTH, HEIGHT - 20);
  for (int i = 0; i <= 4; i++) {
    const double y = BOTTOM - (BOTTOM - TOP) * i / 4.0;
    fprintf(out,
            "<line x1=%d x2=%d y1=%.1f y2=%.1f /><text x=%d y=%.1f text-anchor=end>%.3g%%</text>\n",
            LEFT, WIDTH, y, y, LEFT - 6, y + 4, 25 * most * i);
  }
  const double width = (WIDTH - LEFT - 20.0) / (double)count;
  for (size_t i = 0; i < count; i++)
    print_bar(out, json_array_get(bins, i), LEFT + (double)i * width, width, most,
              i % 3 == 0 && i + 3 < count);
  fputs("</svg>\n", out);
}

static void print_map(FILE *out, const json_t *map) {
  const json_t *cells = json_object_get(map, "cells");
  const json_t *shape = json_object_get(map, "shape");
  const size_t rows = json_array_size(cells);
  const size_t cols = json_array_size(json_array_get(cells, 0));
  if (!rows) return;
  fprintf(
      out,
      "<h2>By place</h2>\n<p>The %lld rows and %lld columns of %s, the case that differs most. "
      "A darker cell has more results that differ.</p>\n<svg viewBox=\"-1 -1 %d %d\" role=img>\n",
      (long long)json_integer_value(json_array_get(shape, 0)),
      (long long)json_integer_value(json_array_get(shape, 1)), judge_text_at(map, "case"),
      WIDTH + 2, HEIGHT + 2);
  const double width = WIDTH / (double)cols;
  const double height = HEIGHT / (double)rows;
  for (size_t i = 0; i < rows * cols; i++) {
    const size_t row = i / cols;
    const double share = json_real_value(json_array_get(json_array_get(cells, row), i % cols));
    if (share > 0)
      fprintf(out, "<rect x=%.1f y=%.1f width=%.1f height=%.1f opacity=%.2f />\n",
              (double)(i % cols) * width, (double)row * height, width, height, 0.15 + 0.85 * share);
  }
  fprintf(out, "<rect class=frame width=%d height=%d /></svg>\n", WIDTH, HEIGHT);
}

static void print_cases(FILE *out, const json_t *cases) {
  fputs("<details><summary>All "
        "cases</summary>\n<table><tr><th>case<th>outcome<th>mismatches<th>reason\n",
        out);
  for (size_t i = 0; i < json_array_size(cases); i++) {
    const json_t *c = json_array_get(cases, i);
    fprintf(out, "<tr><td>%s<td>%s<td>%lld<td>", judge_text_at(c, "name"),
            judge_text_at(c, "outcome"), judge_count_at(c, "mismatches"));
    file_put_markup_text(out, judge_text_at(c, "reason"));
    fputs("\n", out);
  }
  fputs("</table></details>\n", out);
}

void judge_print_page(FILE *out, const json_t *report) {
  fputs(head, out);
  print_lines(out, report);
  print_magnitudes(out, json_object_get(report, "by_magnitude"));
  print_map(out, json_object_get(report, "map"));
  print_cases(out, json_object_get(report, "cases"));
  fputs("</html>\n", out);
}
