/* Shares the tasks of a launch among threads. */
#pragma once

#include "cpu/cpu.h"
#include "cpu/kernels.h"

typedef struct fp8_launcher fp8_launcher;

/* NULL if memory runs out. Nothing is allocated later. */
fp8_launcher *fp8_launcher_new(const fp8_cpu_tuning *tuning);
void fp8_launcher_free(fp8_launcher *launcher);

/* For one caller at a time. */
void fp8_launcher_run(fp8_launcher *launcher, const fp8_task *tasks, size_t count);
/* On the calling thread alone, at any time. */
void fp8_launcher_run_here(const fp8_launcher *launcher, const fp8_task *tasks, size_t count);
