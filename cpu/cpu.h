#pragma once

#include "core/backend.h"

/* Opens the CPU back end on the best tier that the processor and FP8D_ISA allow. `threads` counts
 * the thread that launches; 0 means all that the process may use. */
fp8d_status fp8_cpu_open(int threads, fp8_backend **backend, fp8d_error *error);
