/* The least runtime that the simulated device needs: a kernel runs when it is launched. */
#include <stdlib.h>

#include "cuda/launch.h"
#include "tests/simulator/device/checks/fixture.h"
#include "tests/simulator/device/device.h"
#include "tests/support/test.h"

int64_t kernels_run;
static const char *names_run[64];

/* The name's place in `names_run`, or the first free one. */
static const char **place_of(const char *name) {
  const char **place = names_run;
  while (*place && strcmp(*place, name) != 0) place++;
  return place;
}

bool kernel_has_run(const char *name) { return *place_of(name); }

int sim_runtime_launch(void *stream, sim_kernel *kernel) {
  static uint64_t random;
  (void)stream;
  sim_kernel_run(kernel, test_random(&random));
  *place_of(sim_kernel_name(kernel)) = sim_kernel_name(kernel);
  sim_kernel_free(kernel);
  kernels_run++;
  return 0;
}

int sim_runtime_load(const char *name) {
  (void)name;
  return 0;
}

void launch_now(const fp8_task *tasks, size_t count, int64_t partial_bytes) {
  static double workspace[KERNEL_LAUNCH_WORKSPACE_BYTES / sizeof(double)];
  void *table = malloc(KERNEL_LAUNCH_TABLE_BYTES(count));
  kernel_launch launch;
  kernel_launch_pack(tasks, count, table, &launch);
  if (partial_bytes) launch.partial_bytes = partial_bytes;
  void *uploaded = launch.upload_bytes ? malloc(launch.upload_bytes) : NULL;
  if (uploaded) memcpy(uploaded, table, launch.upload_bytes);
  memset(workspace, 0x7B, 4096);
  /* So few blocks that each takes several items even of a small launch. */
  launch.blocks_per_multiprocessor = 3;
  const kernel_launch_site site = {.table = uploaded, .workspace = workspace, .multiprocessors = 1};
  ck_assert_int_eq(kernel_launch_start(&launch, &site), 0);
  free(uploaded);
  free(table);
}
