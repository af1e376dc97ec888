#include "tests/gpu/check/speed_report.h"

#include <jansson.h>
#include <stdio.h>
#include <string.h>

/* Throughout, a figure or a target of 0 is one that is missing. */
static void print_cell(double value, int decimals, const char *unit) {
  if (value > 0)
    printf(" %*.*f%s", 9 - (int)strlen(unit), decimals, value, unit);
  else
    printf(" %9s", "-");
}

static json_t *number_or_none(double value) { return value > 0 ? json_real(value) : NULL; }

static double ratio(double value, double to) { return to > 0 ? value / to : 0; }

static double torch_figure(const json_t *torch, const char *table, const char *name) {
  return json_number_value(json_object_get(json_object_get(torch, table), name));
}

static double rate_of(const speed_case *test, speed_figures figures) {
  return ratio(figures.elements * test->traffic, figures.seconds);
}

static json_t *report_case(const speed_case *test, speed_figures own, speed_figures served,
                           const json_t *torch) {
  const double rate = rate_of(test, own);
  const double torch_seconds = ratio(own.elements, torch_figure(torch, "pytorch", test->name));
  const double torchao_seconds = ratio(own.elements, torch_figure(torch, "torchao", test->name));
  const bool met = rate >= test->copy_share * own.copy_rate &&
                   (torch_seconds == 0 || torch_seconds >= test->torch_gain * own.seconds) &&
                   (torchao_seconds == 0 || torchao_seconds >= test->torch_gain * own.seconds);
  const char *verdict = met ? "met" : "missed";
  if (test->copy_share == 0) verdict = "-";
  printf("%-30s %8.0f", test->name, rate * 1e-9);
  print_cell(100 * ratio(rate, own.copy_rate), 0, "%");
  print_cell(100 * test->copy_share, 0, "%");
  print_cell(ratio(torch_seconds, own.seconds), 2, "x");
  print_cell(ratio(torchao_seconds, own.seconds), 2, "x");
  print_cell(100 * ratio(rate_of(test, served), served.copy_rate), 0, "%");
  printf("  %s\n", verdict);
  return json_pack("{ss sf sf sf so* so* so* so* so* ss}", "name", test->name, "seconds",
                   own.seconds, "bytes_per_second", rate, "copy_bytes_per_second", own.copy_rate,
                   "target_share_of_copy", number_or_none(test->copy_share), "torch_seconds",
                   number_or_none(torch_seconds), "torchao_seconds",
                   number_or_none(torchao_seconds), "target_gain_over_torch",
                   number_or_none(test->torch_gain), "daemon_seconds",
                   number_or_none(served.seconds), "target", verdict);
}

static json_t *report_host_time(const char *name, double seconds, double target_seconds) {
  const char *verdict = seconds <= target_seconds ? "met" : "missed";
  if (target_seconds == 0) verdict = "-";
  if (seconds == 0) verdict = "not measured";
  printf("%-30s", name);
  print_cell(seconds * 1e6, 1, " us");
  print_cell(target_seconds * 1e6, 0, " us");
  printf("  %s\n", verdict);
  return json_pack("{ss so* so* ss}", "name", name, "seconds", number_or_none(seconds),
                   "target_seconds", number_or_none(target_seconds), "target", verdict);
}

static json_t *report_all(const speed_results *embedded, const speed_results *served,
                          const json_t *torch) {
  json_t *rows = json_array();
  printf("%-30s %8s %9s %9s %9s %9s %9s\n", "case", "GB/s", "of copy", "target", "PyTorch",
         "torchao", "daemon");
  for (size_t i = 0; i < speed_case_count; i++)
    json_array_append_new(
        rows, report_case(&speed_cases[i], embedded->cases[i], served->cases[i], torch));

  const struct {
    const char *name;
    double seconds, target_seconds;
  } calls[] = {{"small call from C", embedded->call_seconds, 0},
               {"small call from Python", torch_figure(torch, "host_seconds", "call"), 15e-6},
               {"kept plan from C", embedded->plan_seconds, 8e-6},
               {"kept plan from Python", torch_figure(torch, "host_seconds", "plan"), 8e-6},
               {"small call through the daemon", served->call_seconds, 100e-6},
               {"kept plan through the daemon", served->plan_seconds, 0}};
  printf("\n%-30s %9s %9s\n", "call", "host time", "target");
  for (size_t i = 0; i < sizeof calls / sizeof *calls; i++)
    json_array_append_new(
        rows, report_host_time(calls[i].name, calls[i].seconds, calls[i].target_seconds));
  return rows;
}

bool speed_report(const speed_results *embedded, const speed_results *served,
                  const char *torch_path, const char *json_path) {
  json_error_t problem;
  json_t *torch = torch_path ? json_load_file(torch_path, 0, &problem) : NULL;
  if (torch_path && !torch) {
    fprintf(stderr, "gpu_speed: %s: %s\n", torch_path, problem.text);
    return false;
  }
  json_t *rows = report_all(embedded, served, torch);
  const bool is_written =
      !json_path || json_dump_file(rows, json_path, JSON_INDENT(2) | JSON_REAL_PRECISION(5)) == 0;
  if (!is_written) fprintf(stderr, "gpu_speed: %s: cannot be written\n", json_path);
  json_decref(rows);
  json_decref(torch);
  return is_written;
}
