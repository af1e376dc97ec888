#include <stdlib.h>
#include <string.h>

#include "conformance/judge/report.h"

char *judge_render(judge_printer *print, const json_t *report) {
  char *text = NULL;
  size_t size;
  FILE *out = open_memstream(&text, &size);
  if (!out) return NULL;
  print(out, report);
  const int failed = ferror(out);
  if (fclose(out) == 0 && !failed) return text;
  free(text);
  return NULL;
}

void judge_print_headline(FILE *out, const json_t *report) {
  const json_t *question = json_object_get(report, "question");
  const char *verdict = judge_text_at(report, "verdict");
  const char *scaling = judge_text_at(question, "scaling");
  fputs(judge_text_at(question, "op"), out);
  if (*judge_text_at(question, "format")) fprintf(out, " %s", judge_text_at(question, "format"));
  if (*scaling && strcmp(scaling, "none") != 0) fprintf(out, " by %s", scaling);
  if (strcmp(verdict, "right") == 0)
    fputs(": right", out);
  else if (strcmp(verdict, "unjudged") == 0)
    fputs(": not judged, since all the main cases were skipped", out);
  else if (strcmp(verdict, "fault") == 0)
    fputs(": a fault", out);
  else if (*judge_text_at(report, "dialect"))
    fprintf(out, ": the dialect %s", judge_text_at(report, "dialect"));
  else
    fputs(": a dialect of its own", out);
  if (strcmp(judge_text_at(report, "held_to"), "fp8d") != 0)
    fprintf(out, " (held to %s)", judge_text_at(report, "held_to"));
}

static void print_effects(FILE *out, const json_t *cause) {
  static const char *const dangers[][2] = {
      {"clips", "It can clip."},
      {"gives_nonfinite", "It can give NaN or Inf for a finite value."},
      {"hides_nonfinite", "It can hide a NaN or Inf."}};
  int count = 0;
  fputs(judge_text_at(cause, "size"), out);
  for (size_t i = 0; i < sizeof dangers / sizeof *dangers; i++) {
    if (!json_is_true(json_object_get(cause, dangers[i][0]))) continue;
    fprintf(out, " %s", dangers[i][1]);
    count++;
  }
  if (!count) fputs(" It clips nothing, and keeps finite values finite.", out);
}

static void print_counts(FILE *out, const json_t *report) {
  const json_t *counts = json_object_get(report, "counts");
  fprintf(out, "  cases    %lld passed, %lld differ, %lld failed, %lld skipped\n",
          judge_count_at(counts, "passed"), judge_count_at(counts, "differ"),
          judge_count_at(counts, "failed"), judge_count_at(counts, "skipped"));
  const char *reason;
  const json_t *number;
  json_object_foreach(json_object_get(report, "skipped"), reason, number) {
    fprintf(out, "  skipped  %lld: %s\n", (long long)json_integer_value(number), reason);
  }
  if (!judge_count_at(counts, "mismatches")) return;
  fprintf(out, "  differ   %lld of %lld elements\n", judge_count_at(counts, "mismatches"),
          judge_count_at(counts, "elements"));
  const json_t *error = json_object_get(report, "error");
  const json_t *rms = json_object_get(error, "relative_rms");
  if (json_is_real(rms))
    fprintf(out, "  error    relative RMS %.3g%% on ordinary values; by the rules, %.3g%%\n",
            100 * json_real_value(rms), 100 * json_real_value(json_object_get(error, "by_rules")));
}

static void print_cause(FILE *out, const json_t *cause) {
  fprintf(out, "\n%s %s: it %s\n",
          json_is_true(json_object_get(cause, "is_fault")) ? "Fault" : "Choice",
          judge_text_at(cause, "name"), judge_text_at(cause, "text"));
  if (json_object_get(cause, "size")) {
    fputs("  ", out);
    print_effects(out, cause);
    fputs("\n", out);
  }
  if (*judge_text_at(cause, "example")) fprintf(out, "  %s\n", judge_text_at(cause, "example"));
}

static void print_smallest(FILE *out, const json_t *report) {
  const json_t *smallest = json_object_get(report, "smallest");
  if (!json_is_object(smallest)) return;
  if (judge_count_at(report, "unexplained"))
    fprintf(out, "\nNo known cause explains %lld of the elements that differ.",
            judge_count_at(report, "unexplained"));
  if (judge_count_at(report, "unexplained") && json_array_size(json_object_get(report, "causes")))
    fputs(" So what is named above is a guess.", out);
  fputs(judge_count_at(report, "unexplained") ? " " : "\n", out);
  fputs("The smallest wrong case that was found:\n", out);
  const json_t *inputs = json_object_get(smallest, "inputs");
  for (size_t i = 0; i < json_array_size(inputs); i++)
    fprintf(out, "  %s\n", json_string_value(json_array_get(inputs, i)));
  fprintf(out, "  %s\n", judge_text_at(smallest, "mismatch"));
}

static void print_advice(FILE *out, const json_t *report) {
  if (strcmp(judge_text_at(report, "verdict"), "dialect") != 0) return;
  if (*judge_text_at(report, "dialect")) {
    fprintf(out, "\nIf that is meant, ask for the dialect %s.\n", judge_text_at(report, "dialect"));
    return;
  }
  const json_t *causes = json_object_get(report, "causes");
  for (size_t i = 0; i < json_array_size(causes); i++)
    if (strncmp(judge_text_at(json_array_get(causes, i), "name"), "not-", 4) == 0) return;
  fputs("\nIf that is meant, accept \"", out);
  for (size_t i = 0; i < json_array_size(causes); i++)
    fprintf(out, "%s%s", i ? "," : "", judge_text_at(json_array_get(causes, i), "name"));
  fputs("\".\n", out);
}

void judge_print_text(FILE *out, const json_t *report) {
  judge_print_headline(out, report);
  fputs("\n", out);
  print_counts(out, report);
  const json_t *causes = json_object_get(report, "causes");
  for (size_t i = 0; i < json_array_size(causes); i++) print_cause(out, json_array_get(causes, i));
  print_smallest(out, report);
  print_advice(out, report);
}
