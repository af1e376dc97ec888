/* fp8 bench */
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "client/cli/print.h"
#include "client/cli/tensors.h"
#include "conformance/bench/bench.h"

typedef struct results {
  cli_table table;
  json_t *rows;
  pipeline_devices devices;
  bool failed;
} results;

static void add_row(void *context, const bench_result *result) {
  results *all = context;
  const double ratio = result->base_seconds / result->seconds;
  all->devices.gpu |= result->ran_on == FP8D_DEVICE;
  all->devices.cpu |= result->ran_on == FP8D_HOST;
  if (all->rows) {
    json_t *row = json_pack("{ss sI sI sf ss sf sf}", "name", result->name, "elements",
                            (json_int_t)result->elements, "bytes", (json_int_t)result->bytes,
                            "seconds", result->seconds, "against", result->against,
                            "against_seconds", result->base_seconds, "ratio", ratio);
    all->failed |= json_array_append_new(all->rows, row) != 0;
    return;
  }
  cli_cell(&all->table, "%s", result->name);
  cli_cell(&all->table, "%.3f", result->seconds * 1e3);
  cli_cell(&all->table, "%.1f", (double)result->bytes / result->seconds * 1e-9);
  cli_cell(&all->table, "%s", result->against);
  cli_cell(&all->table, "%.3f", result->base_seconds * 1e3);
  cli_cell(&all->table, "%.0f%%", ratio * 100);
}

/* The number in "avx2, 8 threads"; 0 if the server describes no CPU. */
static int threads_in(const char *description) {
  const char *comma = description ? strrchr(description, ',') : NULL;
  return comma && strstr(comma, " thread") ? (int)strtol(comma + 1, NULL, 10) : 0;
}

static fp8d_status measure(cli *c, bench_options *options, json_t *status) {
  results all = {.table = {.align = "lrrlrr"}, .rows = c->json ? json_array() : NULL};
  if (c->json && !all.rows) return fp8_fail_memory(&c->error);
  if (!c->json) cli_headings(&all.table, "operation|ms|GB/s|against|ms|speed");
  options->threads = threads_in(json_string_value(json_object_get(status, "cpu")));
  options->report = add_row;
  options->context = &all;
  fp8d_status result = bench_run(c->client, options, &c->error);
  if (result == FP8D_OK && all.failed) result = fp8_fail_memory(&c->error);
  const cli_long_text devices = cli_devices_text(status, all.devices, false);
  if (c->json && result == FP8D_OK)
    result = cli_print_json(
        c, json_pack("{so ss s[II] si sO}", "server", cli_json_text(cli_address(c)), "description",
                     devices.text, "shape", (json_int_t)options->rows, (json_int_t)options->cols,
                     "runs", options->runs, "rows", all.rows));
  json_decref(all.rows);
  if (c->json) return result;
  printf("%s (%s), %lld x %lld, medians of %d\n", cli_safe(cli_address(c)).text, devices.text,
         (long long)options->rows, (long long)options->cols, options->runs);
  const fp8d_status printed = cli_print_table(c, &all.table); /* also the rows before a failure */
  return result != FP8D_OK ? result : printed;
}

static fp8d_status run(cli *c) {
  const int64_t runs = cli_integer(c, "runs", 7);
  bench_options options = {.rows = cli_integer(c, "rows", 8192),
                           .cols = cli_integer(c, "cols", 8192),
                           .runs = runs > BENCH_MAX_RUNS ? 0 : (int)runs,
                           .timeout_ms = cli_timeout_ms(c),
                           .filter = cli_text(c, "filter", NULL)};
  if (bench_check(&options, &c->error) != FP8D_OK) {
    c->wrong_usage = true;
    return FP8D_INVALID;
  }
  json_t *status = NULL;
  FP8_TRY(cli_run(c, &FP8D_OP(FP8D_OP_STATUS), 1, &status));
  const fp8d_status result = measure(c, &options, status);
  json_decref(status);
  return result;
}

CLI_COMMAND(
    bench, .name = "bench", .arguments = "", .section = CLI_SERVICE,
    .summary = "Time each operation beside the limit that memory sets",
    .description =
        "The floor of an operation is the fastest loop that reads and writes the same bytes, with "
        "the passes that the operation cannot avoid. It runs in this process, on as many threads "
        "as the server has. Runs of the two alternate, and speed is the ratio of their medians.\n"
        "A list row gives 10,000 tensors of 1,024 elements to one call, and is set against one "
        "tensor of that size; a plan row runs the same call as a kept plan. Adam takes a quarter "
        "of the matrix. The values are Gaussian weights, unless a row's name ends in gradients, "
        "which are log-normal; other endings give a width, or a size that fits a cache. Tensors "
        "are in host memory, "
        "10 bytes for each element in all, and the FP8 format is e4m3fn.",
    .options = CLI_OPTIONS(
        {"filter", CLI_TEXT, "PARTS", "Only rows whose name holds one of these: amax,bf16/row"},
        {"rows", CLI_INTEGER, "N", "Rows of the matrix (default: 8192)"},
        {"cols", CLI_INTEGER, "N", "Its columns, for 4,096 to 2^32 elements (default: 8192)"},
        {"runs", CLI_INTEGER, "N", "Timed runs of each operation and its floor (default: 7)"}),
    .shared = CLI_CLIENT | CLI_JSON, .run = run,
    .examples = CLI_EXAMPLES({"fp8 bench --threads 1", "Every row, on one thread"},
                             {"fp8 bench --server local --filter bf16/row --json",
                              "Row scaling of bf16, through the local daemon"}));
