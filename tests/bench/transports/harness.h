/* A daemon to measure, work to give it, and timing. Any failure ends the benchmark. */
#pragma once

#include <sys/types.h>

#include "core/tensor.h"

void require(bool holds, const char *what);

typedef struct bench_daemon {
  pid_t pid;
  char local[128], grpc[64];
} bench_daemon;

/* Starts the fp8d that was built with this program. */
bench_daemon start_daemon(void);
/* Returns the most memory that it ever had resident, in bytes. */
double stop_daemon(const bench_daemon *daemon);

/* One client's quantize by row, of `count` bf16 matrices in memory from fp8d_alloc. */
typedef struct workload {
  fp8d_client *client;
  fp8d_tensor *tensors;
  fp8d_op op;
} workload;

workload open_workload(const char *address, size_t count, int64_t rows, int64_t cols);
void run_workload(void *work);
void close_workload(workload *work);

typedef struct subject {
  void (*run)(void *context);
  void *context;
} subject;

/* The median seconds of one run of each, timed in turns of `repeats` runs. */
void time_in_turns(const subject subjects[2], int turns, int repeats, double seconds[2]);

/* Sorts `values`, and returns the one that `share` of them do not exceed. */
double quantile(double *values, size_t count, double share);

double seconds_now(void);
