#include "models/report_page.h"
#include "files/pipeline/job.h"

#include <math.h>
#include <stdlib.h>

#include "files/markup.h"
#include "files/output.h"

/* The plots' frame, in the units of their viewBox. */
enum { WIDTH = 960, HEIGHT = 270, LEFT = 64, RIGHT = 936, TOP = 12, BOTTOM = 226 };
enum { BINS = 40, COLOURS = 8, TICKS = 5 };

static const char head[] =
    "<!doctype html>\n<html lang=en><meta charset=utf-8>\n"
    "<meta name=viewport content=\"width=device-width,initial-scale=1\">\n"
    "<meta http-equiv=Content-Security-Policy content=\"default-src 'none';style-src "
    "'unsafe-inline'\">\n<title>Conversion report</title>\n<style>\n"
    ":root{color-scheme:light dark;--line:#8884;--soft:#777}\n"
    "body{font:15px/1.5 system-ui,sans-serif;max-width:64rem;margin:2rem auto;padding:0 1rem}\n"
    "h1{margin:0}h2{font-size:1.15rem;margin:2rem 0 .5rem}p,li{overflow-wrap:anywhere}\n"
    "dl{display:flex;flex-wrap:wrap;gap:.75rem}dt{color:var(--soft)}dd{margin:0;font-size:1.3rem}\n"
    "dl div{flex:1 0 auto;border:1px solid var(--line);border-radius:6px;padding:.5rem .9rem}\n"
    "svg{width:100%}svg text{fill:currentColor;font-size:13px}svg line{stroke:var(--line)}\n"
    "circle,rect{fill:var(--c,#4477aa)}svg .limit{stroke:#d33;stroke-dasharray:6 4}\n"
    ".c0{--c:#4477aa}.c1{--c:#ee6677}.c2{--c:#228833}.c3{--c:#ccbb44}.c4{--c:#66ccee}\n"
    ".c5{--c:#aa3377}.c6{--c:#ee7733}.c7{--c:#999}\n"
    ".key span{margin-right:1rem;display:inline-block}\n"
    ".key span::before{content:'\\25cf\\a0';color:var(--c)}\n"
    ".wide{overflow-x:auto}table{border-collapse:collapse;width:100%;font-size:14px}\n"
    "td,th{padding:.2rem .6rem;border-bottom:1px solid var(--line);text-align:right;"
    "white-space:nowrap;font-variant-numeric:tabular-nums}\n"
    "td:first-child,th:first-child,.kept td,.kept th{text-align:left}\n"
    ".over{color:#d33}summary{cursor:pointer;margin:2rem 0 .5rem;font-weight:bold}\n</style>\n";

typedef struct page {
  FILE *out;
  const model_rewrite *plan;
  double max_error;
  size_t *order, count;       /* of the quantized tensors */
  const char *kinds[COLOURS]; /* such as "q_proj"; the last colour is for all others */
} page;

typedef struct axis {
  double low, high, step;
} axis;

static double percent_of(const page *p, size_t place) {
  return 100 * pipeline_stats_relative_rms(&p->plan->stats[p->order[place]]);
}

/* Round ticks that cover [low, high]. */
static axis axis_over(double low, double high) {
  const double rough = fmax(high - low, fmax(high, 1) / 100) / TICKS;
  const double unit = pow(10, floor(log10(rough)));
  const double step = unit * (rough <= unit       ? 1
                              : rough <= 2 * unit ? 2
                              : rough <= 5 * unit ? 5
                                                  : 10);
  return (axis){floor(low / step) * step, (floor(high / step) + 1) * step, step};
}

static double along(axis a, double value, double from, double to) {
  return from + (to - from) * (value - a.low) / (a.high - a.low);
}

static void start_plot(FILE *out, const char *title, axis y, const char *unit,
                       const char *x_label) {
  fprintf(out, "<h2>%s</h2>\n<svg viewBox=\"0 0 %d %d\" role=img aria-label=\"%s\">\n", title,
          WIDTH, HEIGHT, title);
  for (int i = 0; y.low + i * y.step < y.high + y.step / 2; i++) {
    const double at = along(y, y.low + i * y.step, BOTTOM, TOP);
    fprintf(out,
            "<line x1=%d x2=%d y1=%.1f y2=%.1f /><text x=%d y=%.1f text-anchor=end>%g%s</text>\n",
            LEFT, RIGHT, at, at, LEFT - 8, at + 4, y.low + i * y.step, unit);
  }
  fprintf(out, "<text x=%d y=%d text-anchor=middle>%s</text>\n", (LEFT + RIGHT) / 2, HEIGHT - 4,
          x_label);
}

static int colour_of(page *p, const model_member *member) {
  const char *kind =
      model_last_part(model_member_is_matrix(member) ? member->module : member->name);
  int colour = 0;
  while (colour < COLOURS - 1 && p->kinds[colour] && strcmp(p->kinds[colour], kind) != 0) colour++;
  if (!p->kinds[colour]) p->kinds[colour] = colour < COLOURS - 1 ? kind : "others";
  return colour;
}

static void put_scatter(page *p) {
  double low = INFINITY, high = 0;
  for (size_t i = 0; i < p->count; i++) {
    low = fmin(low, percent_of(p, i));
    high = fmax(high, percent_of(p, i));
  }
  const double limit = 100 * p->max_error;
  const bool shows_limit = limit >= 0 && limit <= 2 * high;
  const axis y =
      shows_limit ? axis_over(fmin(low, limit), fmax(high, limit)) : axis_over(low, high);
  start_plot(p->out, "Relative RMS error of each tensor", y, "%",
             "tensors, in the order of layers");
  if (shows_limit)
    fprintf(p->out,
            "<line class=limit x1=%d x2=%d y1=%.1f y2=%.1f><title>--max-error</title></line>\n",
            LEFT, RIGHT, along(y, limit, BOTTOM, TOP), along(y, limit, BOTTOM, TOP));
  for (size_t i = 0; i < p->count; i++) {
    const model_member *member = &p->plan->model->tensors[p->order[i]];
    fprintf(p->out, "<circle class=c%d cx=%.1f cy=%.1f r=%d><title>", colour_of(p, member),
            along((axis){0, (double)p->count}, (double)i + 0.5, LEFT, RIGHT),
            along(y, percent_of(p, i), BOTTOM, TOP), p->count > 1000 ? 2 : 4);
    file_put_markup_text(p->out, member->name);
    fprintf(p->out, ": %.3f%%</title></circle>\n", percent_of(p, i));
  }
  fputs("</svg>\n<p class=key>", p->out);
  for (int i = 0; i < COLOURS && p->kinds[i]; i++) {
    fprintf(p->out, "<span class=c%d>", i);
    file_put_markup_text(p->out, p->kinds[i]);
    fputs("</span>", p->out);
  }
  fputs("</p>\n", p->out);
}

static double snr_of(const page *p, size_t place) {
  return pipeline_stats_snr_db(&p->plan->stats[p->order[place]]);
}

/* `order` is worst first, so the tensors that lost nothing, with an infinite SNR, come last. */
static void put_histogram(const page *p) {
  size_t lossy = p->count, bins[BINS] = {0}, tallest = TICKS;
  while (lossy > 0 && !isfinite(snr_of(p, lossy - 1))) lossy--;
  if (lossy == 0) return;
  const axis x = axis_over(snr_of(p, 0), snr_of(p, lossy - 1));
  for (size_t i = 0; i < lossy; i++) {
    size_t *bin = &bins[(int)fmin(fmax(along(x, snr_of(p, i), 0, BINS), 0), BINS - 1)];
    if (++*bin > tallest) tallest = *bin;
  }
  const axis y = axis_over(0, (double)tallest);
  start_plot(p->out, "Tensors by signal-to-noise ratio", y, "", "SNR in dB; higher is better");
  const double width = (double)(RIGHT - LEFT) / BINS;
  for (int i = 0; i < BINS; i++) {
    const double top = along(y, (double)bins[i], BOTTOM, TOP);
    if (bins[i])
      fprintf(p->out, "<rect x=%.1f y=%.1f width=%.1f height=%.1f><title>%zu</title></rect>\n",
              LEFT + i * width, top, width - 2, BOTTOM - top, bins[i]);
  }
  for (int i = 0; x.low + i * x.step < x.high + x.step / 2; i++)
    fprintf(p->out, "<text x=%.1f y=%d text-anchor=middle>%g</text>\n",
            along(x, x.low + i * x.step, LEFT, RIGHT), BOTTOM + 18, x.low + i * x.step);
  fputs("</svg>\n", p->out);
}

static void put_summary(const page *p) {
  const model_rewrite *plan = p->plan;
  const fp8d_stats total = model_rewrite_total(plan);
  fprintf(p->out, "<h1>%s conversion report</h1>\n<p>", model_rewrite_formats(plan));
  file_put_markup_text(p->out, plan->model->path);
  fprintf(p->out,
          ", scheme <b>%s%s%s</b></p>\n<dl><div><dt>Quantized<dd>%zu of %zu tensors</div>"
          "<div><dt>Size<dd>%.1f &rarr; %.1f MiB</div><div><dt>Relative RMS error<dd>%.3f%%</div>"
          "<div><dt>SNR<dd>%.2f dB</div><div><dt>Worst tensor<dd>%.3f%%</div></dl>\n"
          "<p>" MODEL_REPORT_CAVEAT "</p>\n",
          plan->scheme_name, plan->pow2 ? " --pow2" : "",
          model_rewrite_is_mixed(plan) ? " and --scheme-for" : "", p->count, plan->model->count,
          (double)plan->input_bytes / (1 << 20), (double)plan->output_bytes / (1 << 20),
          100 * pipeline_stats_relative_rms(&total), pipeline_stats_snr_db(&total),
          percent_of(p, 0));
  if (p->max_error >= 0 && pipeline_stats_relative_rms(&plan->stats[p->order[0]]) > p->max_error)
    fprintf(p->out, "<p class=over>Past --max-error %g: no model was written.</p>\n", p->max_error);
  for (size_t i = 0; i < json_array_size(plan->warnings.lines); i++) {
    fputs("<p><b>Warning:</b> ", p->out);
    file_put_markup_text(p->out, json_string_value(json_array_get(plan->warnings.lines, i)));
    fputs("</p>\n", p->out);
  }
}

static void start_row(FILE *out, const model_member *member, bool over) {
  fputs(over ? "<tr class=over><td>" : "<tr><td>", out);
  file_put_markup_text(out, member->name);
  fprintf(out, "<td>%s", file_entry_shape(member->source.data).text);
}

static void put_tables(const page *p, const size_t *worst_first) {
  const model_rewrite *plan = p->plan;
  fputs("<h2>Quantized tensors, worst first</h2>\n<div class=wide><table>\n<tr><th>Tensor<th>Shape"
        "<th>Relative RMS<th>SNR (dB)<th>Largest error<th>Clipped<th>Flushed\n",
        p->out);
  for (size_t i = 0; i < p->count; i++) {
    const fp8d_stats *stats = &plan->stats[worst_first[i]];
    const double relative = pipeline_stats_relative_rms(stats);
    start_row(p->out, &plan->model->tensors[worst_first[i]],
              p->max_error >= 0 && relative > p->max_error);
    fprintf(p->out, "<td>%.3f%%<td>%.2f<td>%.3g<td>%.0f<td>%.0f\n", 100 * relative,
            pipeline_stats_snr_db(stats), stats->max_error, stats->clipped, stats->flushed);
  }
  fprintf(p->out,
          "</table></div>\n<details><summary>%zu tensors that are not quantized</summary>\n"
          "<div class=wide><table class=kept>\n<tr><th>Tensor<th>Shape<th>Reason\n",
          plan->model->count - p->count);
  for (size_t i = 0; i < plan->model->count; i++) {
    if (plan->steps[i].action == MODEL_ACTION_QUANTIZE) continue;
    start_row(p->out, &plan->model->tensors[i], false);
    fputs("<td>", p->out);
    file_put_markup_text(p->out, plan->steps[i].reason);
    fputc('\n', p->out);
  }
  fputs("</table></div></details>\n</html>\n", p->out);
}

static bool put_page(page *p) {
  size_t *worst_first = model_rewrite_worst_first(p->plan),
         *by_layer = model_rewrite_worst_first(p->plan);
  const bool made = worst_first && by_layer;
  if (made) {
    model_sort(p->plan->model, by_layer, p->count);
    fputs(head, p->out);
    p->order = worst_first;
    put_summary(p);
    p->order = by_layer;
    put_scatter(p);
    p->order = worst_first;
    put_histogram(p);
    put_tables(p, worst_first);
  }
  free(worst_first);
  free(by_layer);
  return made && !ferror(p->out);
}

fp8d_status model_report_page_save(const model_rewrite *plan, double max_error, const char *path,
                                   fp8d_error *error) {
  char *text = NULL;
  size_t size;
  page p = {open_memstream(&text, &size), plan, max_error,
            .count = plan->counts[MODEL_ACTION_QUANTIZE]};
  if (!p.out) return fp8_fail_memory(error);
  const bool made = put_page(&p);
  const fp8d_status status = fclose(p.out) == 0 && made
                                 ? file_output_save(path, text, (int64_t)size, error)
                                 : fp8_fail_memory(error);
  free(text);
  return status;
}
