/* The conformance cases straight on the CPU back end, with no engine between. */
#include <stdio.h>
#include <stdlib.h>

#include "conformance/conformance.h"
#include "core/plan.h"
#include "cpu/cpu.h"

static fp8d_status plan_and_launch(fp8_backend *cpu, fp8_plan *plan, const fp8d_op *ops,
                                   size_t count, fp8d_error *error) {
  fp8_batch_summary summary;
  FP8_TRY(fp8_batch_check(ops, count, &summary, error));
  FP8_TRY(fp8_plan_bind_temps(plan, ops, count, &ops, error));
  for (size_t i = 0; i < count; i++) FP8_TRY(fp8_plan_add(plan, &ops[i], error));
  for (const fp8d_op *step = plan->steps; step < plan->steps + plan->count; step++) {
    fp8_task task;
    for (size_t i = 0; i < step->x.count; i++)
      if (fp8_task_of(step, i, &task)) FP8_TRY(cpu->methods->launch(cpu, 0, &task, 1, error));
  }
  return FP8D_OK;
}

static fp8d_status run(void *cpu, const fp8d_op *ops, size_t count, fp8d_error *error) {
  fp8_arena arena = {0};
  const fp8d_status status = plan_and_launch(cpu, &(fp8_plan){&arena}, ops, count, error);
  fp8_arena_free(&arena);
  return status;
}

static void report(void *context, const conf_case_result *result) {
  (void)context;
  if (result->failure) printf("%s: %s\n", result->name, result->failure);
}

int main(void) {
  fp8d_error error;
  fp8_backend *cpu;
  conf_summary summary;
  const conf_options options = {.level = getenv("FP8D_TEST_FULL") ? CONF_LEVEL_STANDARD
                                                                  : CONF_LEVEL_QUICK,
                                .filter = "-resident/,-recipes/", /* they need an engine */
                                .max_failures = 10,
                                .report = report};
  if (cpu_open(2, &cpu, &error) ||
      conf_run(&(conf_target){run, .context = cpu}, &options, &summary, &error)) {
    puts(error.message);
    return EXIT_FAILURE;
  }
  printf("%s\n%lld passed, %lld failed\n", cpu->description, (long long)summary.passed,
         (long long)summary.failed);
  cpu->methods->close(cpu);
  return summary.failed ? EXIT_FAILURE : EXIT_SUCCESS;
}
