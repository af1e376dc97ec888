/* Shares the tasks of a launch among threads. */
#pragma once

#include "cpu/cpu.h"
#include "cpu/kernels.h"

typedef struct cpu_launcher cpu_launcher;

/* NULL if memory runs out. Nothing is allocated later. */
cpu_launcher *cpu_launcher_new(const cpu_tuning *tuning);
void cpu_launcher_free(cpu_launcher *launcher);

/* For one caller at a time. */
void cpu_launcher_run(cpu_launcher *launcher, const fp8_task *tasks, size_t count);
/* On the calling thread alone, at any time. */
void cpu_launcher_run_here(const cpu_launcher *launcher, const fp8_task *tasks, size_t count);
