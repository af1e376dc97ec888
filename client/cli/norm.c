#include <math.h>
#include <stdlib.h>

#include "client/cli/input.h"

typedef struct measure {
  const char *name;
  pipeline_job_kind kind;
} measure;

static measure measure_of(const cli *c) {
  if (cli_has(c, "mean")) return (measure){"mean", PIPELINE_JOB_SUM};
  if (cli_has(c, "amax")) return (measure){"amax", PIPELINE_JOB_AMAX};
  return (measure){"norm", PIPELINE_JOB_SUM_SQUARES};
}

/* Of the jobs' tensors together. */
static float value_of(pipeline_job_kind kind, const pipeline_job *jobs, size_t count) {
  double sum = 0;
  double elements = 0;
  float amax = 0;
  for (size_t i = 0; i < count; i++) {
    sum += jobs[i].sum;
    elements += (double)jobs[i].x.data->elements;
    amax = fmaxf(amax, jobs[i].amax);
  }
  if (kind == PIPELINE_JOB_AMAX) return amax;
  const float value = (float)(kind == PIPELINE_JOB_SUM ? sum / elements : sqrt(sum));
  return isnan(value) ? NAN : value; /* without a sign */
}

static int by_name(const void *a, const void *b) {
  return strverscmp(((const pipeline_job *)a)->x.data->name,
                    ((const pipeline_job *)b)->x.data->name);
}

static fp8d_status report(cli *c, measure m, pipeline_job *jobs, size_t count) {
  const float total = value_of(m.kind, jobs, count);
  qsort(jobs, count, sizeof *jobs, by_name);
  bool overflow = isinf(total);
  for (size_t i = 0; i < count; i++) overflow |= jobs[i].nonfinite;
  if (c->json) {
    json_t *tensors = json_object();
    for (size_t i = 0; i < count; i++)
      file_name_set(tensors, jobs[i].x.data->name, cli_json_number(value_of(m.kind, &jobs[i], 1)));
    return cli_print_json(c, json_pack("{so so sb}", m.name, cli_json_number(total), "tensors",
                                       tensors, "overflow", overflow));
  }
  cli_table table = {.align = "lrl"};
  cli_cell(&table, "tensor");
  cli_cell(&table, "%s", m.name);
  cli_headings(&table, "");
  for (size_t i = 0; i <= count; i++) {
    cli_cell(&table, "%s", i < count ? jobs[i].x.data->name : "total");
    cli_cell(&table, "%.7g", i < count ? value_of(m.kind, &jobs[i], 1) : total);
    cli_cell(&table, "%s", (i < count ? jobs[i].nonfinite : overflow) ? "overflow" : "");
  }
  return cli_print_table(c, &table);
}

static fp8d_status measure_input(cli *c, const model_input *in) {
  const measure m = measure_of(c);
  pipeline_job *jobs = fp8_arena_alloc(&c->arena, in->count, sizeof *jobs);
  if (!jobs) return fp8_fail_memory(&c->error);
  size_t count = 0;
  for (const file_tensor *source = in->tensors; source < in->tensors + in->count; source++) {
    if (file_tensor_has_values(source))
      jobs[count++] = (pipeline_job){
          .kind = m.kind, .x = *source, .factor = (float)cli_number(c, "unscale", 1)};
    else
      FP8_TRY(model_input_pass_over(source->data, "f32, f16, bf16 or FP8", &c->error));
  }
  cli_warn_of_f64(in, "left out");
  FP8_TRY(cli_run_jobs(c, jobs, count));
  return report(c, m, jobs, count);
}

static fp8d_status run(cli *c) {
  FP8_TRY(cli_check_input_scaling(c, 1));
  if (cli_has(c, "amax") && (cli_has(c, "mean") || cli_has(c, "unscale")))
    return cli_usage(c, "--amax cannot go with --mean or --unscale");
  if (isinf((float)cli_number(c, "unscale", 1))) return cli_usage(c, "--unscale must fit f32");
  model_input values;
  fp8d_status status = cli_open_input(c, c->arguments[0], &values);
  if (status == FP8D_OK) status = measure_input(c, &values);
  model_input_close(&values);
  return status;
}

CLI_COMMAND(norm, .name = "norm", .arguments = "IN", .section = CLI_FILES, .run = run,
            .summary = "Print the L2 norm of each tensor, and of all together",
            .description = "IN is a file or a model directory. FP8 tensors count as their "
                           "dequantized values; tensors that are neither "
                           "FP8 nor f32, f16 or bf16 are left out. 'overflow' marks Inf or NaN.",
            .shared = CLI_READS_FP8 | CLI_JSON | CLI_PROGRESS | CLI_CLIENT,
            .options = CLI_OPTIONS({"unscale", CLI_NUMBER, "X",
                                    "First multiply by X, such as the inverse of a loss scale"},
                                   {"mean", CLI_SWITCH, NULL, "Print means instead"},
                                   {"amax", CLI_SWITCH, NULL, "Print largest magnitudes instead"}),
            .examples = CLI_EXAMPLES({"fp8 norm model.safetensors", "A table with the total last"},
                                     {"fp8 norm grads.npy --unscale 0.0009765625 --json",
                                      "Of gradients that a loss scale of 1024 has grown"}));
