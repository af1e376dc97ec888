/* Every tier that can run here, by number, for tcase_add_loop_test. */
#pragma once

#include "cpu/cpu.h"
#include "cpu/kernels.h"
#include "engine/engine.h"
#include "tests/support/test.h"

/* Tier 0 is portable C. */
int tier_count(void);
bool tier_is_emulated(int tier);
cpu_tuning tier_tuning(int tier, int threads);
cpu_kernels tier_kernels(int tier);

/* Makes even small work stream its output and go to several threads. */
cpu_tuning eager_tuning(int tier, int threads);

typedef struct rig {
  engine_instance *engine;
  engine_link *link;
} rig;

/* An engine on such a back end, which it hands slices of `round_bytes` unless that is 0. */
rig rig_open(cpu_tuning tuning, int64_t round_bytes);
void rig_close(rig opened);
/* For conf_target, with a rig's link as the context. */
fp8d_status rig_run(void *link, const fp8d_op *ops, size_t count, fp8d_error *error);

/* A seeded value of either sign, over a dozen binades. */
float random_value(uint64_t *seed);
