#include <inttypes.h>
#include <math.h>
#include <stdio.h>
#include <stdlib.h>

#include "client/cli/input.h"

enum { SHOWN = 20 };

typedef struct comparison {
  cli *c;
  pipeline_job *jobs;
  size_t count, differing;
  fp8d_stats total;
  json_t *unmatched; /* name: why it was not compared */
} comparison;

static int by_name(const void *a, const void *b) {
  return strcmp(((const file_tensor *)a)->data->name, ((const file_tensor *)b)->data->name);
}

static pipeline_job job_of(const file_tensor *a, const file_tensor *b) {
  return (pipeline_job){.kind = PIPELINE_JOB_COMPARE, .x = *a, .y = *b};
}

static void add_pair(comparison *all, const file_tensor *a, const file_tensor *b) {
  const file_entry *x = a->data;
  const file_entry *y = b->data;
  if (!file_entry_same_shape(x, y))
    file_name_set(all->unmatched, x->name,
                  json_sprintf("has shape %s in A, but %s in B", file_entry_shape(x).text,
                               file_entry_shape(y).text));
  else if ((x->type != y->type || a->scale || b->scale) &&
           !(file_tensor_has_values(a) && file_tensor_has_values(b)))
    file_name_set(all->unmatched, x->name,
                  json_sprintf("has dtype %s in A, but %s in B", x->type->name, y->type->name));
  else
    all->jobs[all->count++] = job_of(a, b);
}

/* The scales of activations and of the KV cache have no counterpart in a model that is not
 * quantized, so they count only where both models have them. */
static void pair_activation_scales(comparison *all, const model_checkpoint *a,
                                   const model_checkpoint *b) {
  for (size_t i = 0; i < a->count && b->count; i++) {
    const model_member *x = &a->tensors[i];
    if (x->role != MODEL_ROLE_AUXILIARY || !fp8_is_float(x->source.data->dtype)) continue;
    const model_member *y = model_find(b, x->name, "");
    if (!y || y->role != MODEL_ROLE_AUXILIARY) continue;
    /* Tools write a single scale with any rank. */
    if (x->source.data->elements == 1 && y->source.data->elements == 1 &&
        fp8_is_float(y->source.data->dtype))
      all->jobs[all->count++] = job_of(&x->source, &y->source);
    else
      add_pair(all, &x->source, &y->source);
  }
}

static fp8d_status pair_up(comparison *all, const model_input *first, const model_input *second) {
  cli *c = all->c;
  const file_tensor *a = first->tensors;
  const file_tensor *b = second->tensors;
  const size_t a_count = first->count;
  const size_t b_count = second->count;
  file_tensor *sorted = fp8_arena_copy(&c->arena, b, b_count, sizeof *b);
  bool *paired = fp8_arena_alloc(&c->arena, b_count, sizeof *paired);
  all->jobs = fp8_arena_alloc(&c->arena, a_count + first->model.count, sizeof *all->jobs);
  if (!sorted || !paired || !all->jobs || !all->unmatched) return fp8_fail_memory(&c->error);
  /* A .npy has no name but its file's. */
  if (a_count == 1 && b_count == 1 && (a->data->file->is_npy || b->data->file->is_npy)) {
    add_pair(all, a, b);
    return FP8D_OK;
  }
  memset(paired, 0, b_count * sizeof *paired);
  qsort(sorted, b_count, sizeof *sorted, by_name);
  for (size_t i = 0; i < a_count; i++) {
    const file_tensor *other = bsearch(&a[i], sorted, b_count, sizeof *sorted, by_name);
    if (other) {
      paired[other - sorted] = true;
      add_pair(all, &a[i], other);
    } else {
      file_name_set(all->unmatched, a[i].data->name, json_string("is only in A"));
    }
  }
  for (size_t i = 0; i < b_count; i++)
    if (!paired[i])
      file_name_set(all->unmatched, sorted[i].data->name, json_string("is only in B"));
  pair_activation_scales(all, &first->model, &second->model);
  return FP8D_OK;
}

/* Whether it has a difference of no size: in Inf, in NaN, or in bytes that are not floats. */
static bool is_unmeasured(const pipeline_job *job) {
  return job->differing > 0 && (!file_tensor_has_values(&job->x) || job->stats.nonfinite > 0);
}

/* A difference that cannot be measured counts as an infinite error, and so never as none. */
static void make_error_infinite(fp8d_stats *stats) {
  stats->error_squares = stats->max_error = INFINITY;
}

static double badness(const pipeline_job *job) { return pipeline_stats_relative_rms(&job->stats); }

static int worst_first(const void *a, const void *b) {
  if (badness(a) != badness(b)) return badness(a) > badness(b) ? -1 : 1;
  return by_name(&((const pipeline_job *)a)->x, &((const pipeline_job *)b)->x);
}

static json_t *figures_json(const fp8d_stats *stats) {
  json_t *figures = pipeline_stats_json(stats);
  json_object_del(figures, "clipped");
  json_object_del(figures, "flushed");
  return figures;
}

static fp8d_status print_json(const comparison *all) {
  json_t *tensors = json_object();
  for (const pipeline_job *job = all->jobs; job < all->jobs + all->count; job++) {
    json_t *figures = figures_json(&job->stats);
    json_object_set_new(figures, "differing", json_integer(job->differing));
    file_name_set(tensors, job->x.data->name, figures);
  }
  json_t *report = figures_json(&all->total);
  const bool identical = !all->differing && !json_object_size(all->unmatched);
  json_object_update_new(report, json_pack("{sb so sO}", "identical", identical, "tensors", tensors,
                                           "unmatched", all->unmatched));
  return cli_print_json(all->c, report);
}

static fp8d_status print_worst(const comparison *all, size_t shown) {
  cli_table table = {.align = "lrrrrl"};
  cli_headings(&table, "tensor|relative RMS|SNR|largest|differing|");
  for (const pipeline_job *job = all->jobs; job < all->jobs + shown; job++) {
    cli_cell(&table, "%s", job->x.data->name);
    cli_cell(&table, "%.3g%%", 100 * pipeline_stats_relative_rms(&job->stats));
    cli_cell(&table, "%.1f dB", pipeline_stats_snr_db(&job->stats));
    cli_cell(&table, "%.3g", job->stats.max_error);
    cli_cell(&table, "%" PRId64 "%s", job->differing, file_tensor_has_values(&job->x) ? "" : " B");
    cli_cell(&table, "%s", job->nonfinite ? "Inf or NaN" : "");
  }
  return cli_print_table(all->c, &table);
}

static fp8d_status print_unmatched(const comparison *all) {
  const size_t count = json_object_size(all->unmatched);
  if (count < 2) return FP8D_OK; /* the error names one */
  cli_table table = {.align = "ll"};
  cli_headings(&table, "not compared|why");
  size_t shown = 0;
  const char *name;
  json_t *why;
  json_object_foreach(all->unmatched, name, why) {
    if (shown == SHOWN && !cli_has(all->c, "all")) break;
    shown++;
    cli_cell(&table, "%s", name);
    cli_cell(&table, "%s", json_string_value(why));
  }
  FP8_TRY(cli_print_table(all->c, &table));
  if (shown < count) printf("and %zu more: --all lists them\n", count - shown);
  if (all->count) putchar('\n');
  return FP8D_OK;
}

static fp8d_status print_text(const comparison *all) {
  cli_progress_end();
  FP8_TRY(print_unmatched(all));
  if (!all->count && json_object_size(all->unmatched)) return FP8D_OK;
  const size_t shown =
      cli_has(all->c, "all") ? all->count : (size_t)fp8_min((int64_t)all->differing, SHOWN);
  if (shown) {
    FP8_TRY(print_worst(all, shown));
    if (shown < all->differing) printf("and %zu more: --all lists them\n", all->differing - shown);
    putchar('\n');
  }
  printf("Compared %zu tensor%s: ", all->count, cli_plural((int64_t)all->count));
  if (all->differing)
    printf("%zu differ%s; relative RMS %.3g%%, SNR %.1f dB, largest error %.3g\n", all->differing,
           all->differing == 1 ? "s" : "", 100 * pipeline_stats_relative_rms(&all->total),
           pipeline_stats_snr_db(&all->total), all->total.max_error);
  else
    puts("no value differs");
  return FP8D_OK;
}

static fp8d_status judge(const comparison *all) {
  cli *c = all->c;
  const size_t unmatched = json_object_size(all->unmatched);
  if (unmatched) {
    void *first = json_object_iter(all->unmatched);
    return fp8_fail(&c->error, FP8D_INVALID, "%zu tensor%s could not be compared: %s %s", unmatched,
                    cli_plural((int64_t)unmatched), json_object_iter_key(first),
                    json_string_value(json_object_iter_value(first)));
  }
  if (!cli_has(c, "max-error") || !all->count) return FP8D_OK;
  const pipeline_job *worst = all->jobs;
  if (is_unmeasured(worst))
    return fp8_fail(&c->error, FP8D_INVALID, "%s: it differs in Inf, NaN or plain bytes",
                    worst->x.data->name);
  if (badness(worst) <= cli_number(c, "max-error", 0)) return FP8D_OK;
  return fp8_fail(&c->error, FP8D_INVALID, "%s: its relative RMS error %.3g is past --max-error %s",
                  worst->x.data->name, badness(worst), cli_text(c, "max-error", ""));
}

static fp8d_status compare_pairs(comparison *all) {
  FP8_TRY(cli_run_jobs(all->c, all->jobs, all->count));
  for (size_t i = 0; i < all->count; i++) {
    if (is_unmeasured(&all->jobs[i])) make_error_infinite(&all->jobs[i].stats);
    fp8_stats_add(&all->total, &all->jobs[i].stats);
    all->differing += all->jobs[i].differing > 0;
  }
  if (json_object_size(all->unmatched)) make_error_infinite(&all->total);
  qsort(all->jobs, all->count, sizeof *all->jobs, worst_first);
  FP8_TRY(all->c->json ? print_json(all) : print_text(all));
  return judge(all);
}

static fp8d_status run(cli *c) {
  if (cli_number(c, "max-error", 0) < 0) return cli_usage(c, "--max-error must not be negative");
  FP8_TRY(cli_check_input_scaling(c, 2));
  comparison all = {.c = c, .unmatched = json_object()};
  model_input a;
  model_input b = {0};
  fp8d_status status = cli_open_input(c, c->arguments[0], &a);
  if (status == FP8D_OK) status = cli_open_input(c, c->arguments[1], &b);
  if (status == FP8D_OK) status = model_input_match_experts(&a, &b, &c->error);
  if (status == FP8D_OK) status = model_input_match_experts(&b, &a, &c->error);
  if (status == FP8D_OK) status = pair_up(&all, &a, &b);
  if (status == FP8D_OK) status = compare_pairs(&all);
  json_decref(all.unmatched);
  model_input_close(&a);
  model_input_close(&b);
  return status;
}

CLI_COMMAND(
    compare, .name = "compare", .arguments = "A B", .section = CLI_FILES, .run = run,
    .summary = "Measure how far the tensors of B are from those of A",
    .description = "A and B are files or model directories. FP8 tensors count as their dequantized "
                   "values. Tensors that are not floats are compared byte by byte, and a "
                   "difference in them, or in Inf or NaN, is an infinite error. It fails if "
                   "a tensor has no counterpart of the same name and shape.",
    .shared = CLI_READS_FP8 | CLI_JSON | CLI_PROGRESS | CLI_CLIENT,
    .options = CLI_OPTIONS({"all", CLI_SWITCH, NULL, "List every tensor, not only the 20 worst"},
                           {"max-error", CLI_NUMBER, "X",
                            "Fail if a tensor's relative RMS error is above X (0.05 is 5%)"}),
    .examples = CLI_EXAMPLES({"fp8 compare model.safetensors fp8.safetensors --max-error 0.05",
                              "What quantizing lost, worst tensor first"}));
