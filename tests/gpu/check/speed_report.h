/* What gpu_speed has measured, beside the targets and the figures of torch_speed.py. */
#pragma once

#include "tests/gpu/check/speed_cases.h"

/* All 0 if the case was not run. */
typedef struct speed_figures {
  double elements, seconds;
  double copy_rate; /* in bytes a second */
} speed_figures;

/* What one client gave. */
typedef struct speed_results {
  speed_figures *cases;              /* one for each of speed_cases */
  double call_seconds, plan_seconds; /* host time of a small call, and of it as a kept plan */
} speed_results;

/* Prints the tables, and writes them as JSON. Either path may be NULL. Returns false, with a
 * message on standard error, if a file cannot be read or written. */
bool speed_report(const speed_results *embedded, const speed_results *served,
                  const char *torch_path, const char *json_path);
