/* The report of FP8D_OP_STATUS, for people. A field that an older daemon lacks shows as 0. */
#include <inttypes.h>
#include <stdio.h>
#include <string.h>
#include <unistd.h>

#include "client/cli/print.h"
#include "core/clock.h"

enum { INDENT = 12, WIDTH = 80 };

static int64_t integer_at(const json_t *object, const char *key) {
  return json_integer_value(json_object_get(object, key));
}

static double number_at(const json_t *object, const char *key) {
  return json_number_value(json_object_get(object, key));
}

static cli_short_text size_at(const json_t *object, const char *key) {
  return cli_size(integer_at(object, key));
}

static cli_long_text text_at(const json_t *object, const char *key) {
  const char *text = json_string_value(json_object_get(object, key));
  return cli_safe(text ? text : "");
}

static void label(const char *text) { printf("%-*s", INDENT, text); }

static bool names_a_size(const char *key) {
  static const char *const words[] = {"bytes",    "message", "shared", "flight",
                                      "resident", "scratch", "memory"};
  for (size_t i = 0; i < sizeof words / sizeof *words; i++)
    if (strstr(key, words[i])) return true;
  return false;
}

/* "name 3, other name 4 MiB", wrapped. */
static void print_counts(const char *title, json_t *counts, bool all_sizes) {
  if (json_object_size(counts) == 0) return;
  label(title);
  int column = INDENT;
  const char *key;
  json_t *value;
  json_object_foreach(counts, key, value) {
    char item[160];
    fp8_escape(item, 96, key);
    for (char *mark = item; (mark = strchr(mark, '_'));) *mark = ' ';
    if (json_is_string(value))
      snprintf(item + strlen(item), 64, " %.60s", text_at(counts, key).text);
    else if (all_sizes || names_a_size(key))
      snprintf(item + strlen(item), 64, " %s", size_at(counts, key).text);
    else
      snprintf(item + strlen(item), 64, " %.15g", json_number_value(value));
    if (column > INDENT && column + 3 + (int)strlen(item) > WIDTH)
      column = printf(",\n%*s", INDENT, "") - 2;
    column += printf("%s%s", column > INDENT ? ", " : "", item);
  }
  putchar('\n');
}

static void print_devices(const json_t *status) {
  label("Device");
  printf("%s (%s)\n", text_at(status, "device").text, text_at(status, "description").text);
  const json_t *gpu = json_object_get(status, "gpu");
  if (!json_is_object(gpu)) {
    label("No GPU");
    puts(text_at(status, "no_gpu").text);
    return;
  }
  label("CPU");
  puts(text_at(status, "cpu").text);
  json_t *route = json_object_get(gpu, "route");
  label("Host data");
  if (json_is_string(route))
    puts("always goes to the GPU");
  else
    puts(json_object_size(route) ? "goes to the GPU from these sizes on" : "stays on the CPU");
  print_counts("", route, true);
}

/* The calls whose device tensors were copied through the host, for the reasons that have any. */
static void print_detours(json_t *by_reason) {
  json_t *met = json_object();
  const char *reason;
  json_t *count;
  json_object_foreach(by_reason, reason, count) {
    if (json_integer_value(count)) json_object_set(met, reason, count);
  }
  print_counts("Via host", met, false);
  json_decref(met);
}

/* `before` is the report of the last round of --watch, or NULL. */
static void print_work(const json_t *status, const json_t *before) {
  label("Batches");
  printf("%" PRId64 " run, %" PRId64 " failed, %" PRId64 " waiting, %" PRId64
         " with overflow; %s moved\n",
         integer_at(status, "batches"), integer_at(status, "failed"), integer_at(status, "waiting"),
         integer_at(status, "overflows"), size_at(status, "bytes").text);
  if (integer_at(status, "ordered")) {
    label("Ordered");
    printf("%" PRId64 " of them were queued in their caller's stream order\n",
           integer_at(status, "ordered"));
  }
  print_detours(json_object_get(json_object_get(status, "daemon"), "through_host"));
  const double seconds = number_at(status, "uptime_seconds") - number_at(before, "uptime_seconds");
  const int64_t bytes = integer_at(status, "bytes") - integer_at(before, "bytes");
  const int64_t batches = integer_at(status, "batches") - integer_at(before, "batches");
  if (before && seconds > 0 && bytes >= 0 && batches > 0) {
    label("Now"); /* but for the batch that asks */
    printf("%.0f batches/s, %s/s\n", (double)(batches - 1) / seconds,
           cli_size((int64_t)((double)bytes / seconds)).text);
  }
  const json_t *launches = json_object_get(status, "launch_batches");
  label("Launches");
  printf("%" PRId64, integer_at(launches, "count"));
  if (integer_at(launches, "count"))
    printf(", on average of %.1f batches and %.1f tensors, after %.0f us in the queue",
           number_at(launches, "mean"),
           number_at(json_object_get(status, "launch_tensors"), "mean"),
           number_at(json_object_get(status, "queue_us"), "mean"));
  putchar('\n');
  print_counts("Operations", json_object_get(status, "operations"), false);
}

static void print_memory(const json_t *status) {
  const json_t *resident = json_object_get(status, "resident");
  const int64_t tensors = integer_at(resident, "tensors");
  const int64_t recipes = integer_at(resident, "recipes");
  label("Resident");
  printf("%" PRId64 " tensor%s and %" PRId64 " recipe%s in %s\n", tensors, cli_plural(tensors),
         recipes, cli_plural(recipes), size_at(resident, "bytes").text);
  if (tensors || recipes) {
    label("");
    printf("data %s, kept transposes %s, recipes %s\n", size_at(resident, "data_bytes").text,
           size_at(resident, "transpose_bytes").text, size_at(resident, "recipe_bytes").text);
  }
  const json_t *memory = json_object_get(status, "memory");
  label("Memory");
  printf("%s in use, %s pooled", size_at(memory, "used").text, size_at(memory, "pooled").text);
  if (integer_at(memory, "total")) printf(", of %s", size_at(memory, "total").text);
  putchar('\n');
}

static cli_short_text duration_at(const json_t *object, const char *key) {
  return cli_duration(number_at(object, key));
}

static void print_saving(const json_t *state) {
  if (!json_is_object(state)) return;
  label("Snapshot");
  if (json_is_null(json_object_get(state, "snapshot_age_seconds")))
    printf("none");
  else
    printf("%s old", duration_at(state, "snapshot_age_seconds").text);
  if (integer_at(state, "unsaved_seconds"))
    printf("; changes have been unsaved for %s", duration_at(state, "unsaved_seconds").text);
  putchar('\n');
  if (json_is_true(json_object_get(state, "unclean_stop"))) {
    label("");
    printf("the last stop was unclean");
    if (!json_is_null(json_object_get(state, "restored_age_seconds")))
      printf("; the state was restored as it was %s ago",
             duration_at(state, "restored_age_seconds").text);
    putchar('\n');
  }
  static const char *const faults[][2] = {{"save_failure", "Not saved"},
                                          {"locked_out", "Locked out"}};
  for (size_t i = 0; i < sizeof faults / sizeof *faults; i++) {
    if (!json_is_string(json_object_get(state, faults[i][0]))) continue;
    label(faults[i][1]);
    puts(text_at(state, faults[i][0]).text);
  }
}

/* 0 is no limit. */
static void print_limits(json_t *limits) {
  const char *key;
  json_t *value;
  json_object_foreach(limits, key, value) {
    if (json_is_integer(value) && json_integer_value(value) == 0)
      json_object_set_new(limits, key, json_string("none"));
  }
  print_counts("Limits", limits, false);
}

static void print_status(const cli *c, const json_t *status, const json_t *before) {
  const json_t *daemon = json_object_get(status, "daemon");
  label("Server");
  printf("%s, fp8d %s", cli_safe(cli_address(c)).text, text_at(status, "version").text);
  if (daemon) {
    printf(", pid %" PRId64 ", up %s\n", integer_at(daemon, "pid"),
           cli_duration(number_at(status, "uptime_seconds")).text);
    label("Tenant");
    printf("%s, of %" PRId64, text_at(status, "tenant").text, integer_at(daemon, "tenants"));
  }
  putchar('\n');
  print_devices(status);
  print_work(status, before);
  print_memory(status);
  print_saving(json_object_get(daemon, "state"));
  print_counts("In use", json_object_get(daemon, "used"), false);
  print_limits(json_object_get(daemon ? daemon : status, "limits"));
}

/* Once it has seen the daemon, watching outlasts a restart. */
static fp8d_status show(cli *c, int64_t round, json_t **last) {
  json_t *status = NULL;
  const fp8d_status result = cli_run(c, &FP8D_OP(FP8D_OP_STATUS), 1, &status);
  if (result != FP8D_OK && round == 0) return result;
  if (cli_has(c, "watch") && !c->json)
    fputs(isatty(STDOUT_FILENO) ? "\033[H\033[J" : &"\n"[round == 0], stdout);
  if (!status)
    cli_warn("%s", c->error.message);
  else if (c->json)
    cli_print_json(c, json_incref(status));
  else
    print_status(c, status, *last);
  json_decref(*last);
  *last = status;
  return result;
}

/* An embedded engine opens a GPU only on need. If it cannot, its report says why. */
static fp8d_status open_embedded_gpu(cli *c) {
  if (strcmp(cli_address(c), "embedded") != 0 || strcmp(cli_text(c, "device", "auto"), "auto") != 0)
    return FP8D_OK;
  FP8_TRY(cli_connect(c));
  void *data = NULL;
  if (fp8d_alloc(c->client, FP8D_DEVICE, 1, &data, NULL) == FP8D_OK) fp8d_free(c->client, data);
  return FP8D_OK;
}

static fp8d_status run(cli *c) {
  const double interval = cli_number(c, "interval", 1);
  if (!cli_has(c, "watch") && (cli_has(c, "interval") || cli_has(c, "count")))
    return cli_usage(c, "--interval and --count are for --watch");
  if (interval < 0.01 || interval > 86400) return cli_usage(c, "--interval takes 0.01 to 86400");
  const int64_t rounds = cli_has(c, "watch") ? cli_integer(c, "count", INT64_MAX) : 1;
  FP8_TRY(open_embedded_gpu(c));
  json_t *last = NULL;
  fp8d_status status = FP8D_OK;
  for (int64_t round = 0; round < rounds; round++) {
    const struct timespec pause = fp8_timespec((int64_t)(interval * 1e9));
    if (round > 0) nanosleep(&pause, NULL);
    status = show(c, round, &last);
    if ((status != FP8D_OK && round == 0) || fflush(stdout) != 0) break;
  }
  json_decref(last);
  return status;
}

CLI_COMMAND(status, .name = "status", .section = CLI_SERVICE, .run = run,
            .summary = "Show an engine's device, work, memory and limits",
            .description = "Without a GPU it says why. Resident memory is that of the caller's "
                           "tenant. With --watch and --json, it prints one line each time.",
            .shared = CLI_JSON | CLI_CLIENT,
            .options = CLI_OPTIONS({"watch", CLI_SWITCH, NULL, "Repeat until interrupted"},
                                   {"interval", CLI_NUMBER, "SECONDS",
                                    "Between reports (default: 1)"},
                                   {"count", CLI_INTEGER, "N", "Stop watching after N reports"}),
            .examples = CLI_EXAMPLES({"fp8 status", "What this machine would compute on"},
                                     {"fp8 status --server local --watch", "Follow the daemon"}));
