/* From tasks to kernel launches: all that the host code knows of the kernels.
 *
 *   kernel_launch_pack(tasks, count, pinned, &launch);
 *   if (launch.upload_bytes) cudaMemcpyAsync(site.table, pinned, launch.upload_bytes, ..., stream);
 *   error = kernel_launch_start(&launch, &site);
 *
 * Neither of these allocates, waits, or reads what a task's roles point at. */
#pragma once

#include <stddef.h>
#include <stdint.h>

#ifdef __cplusplus
extern "C" {
#endif

struct fp8_task;

#define KERNEL_LAUNCH_TASKS ((size_t)1 << 17) /* the most tasks in one launch */

/* The room that a table of `count` tasks may need, whatever their kind and size. */
#define KERNEL_LAUNCH_TABLE_BYTES(count) ((size_t)(count)*336)

/* The workspace that any launch makes do with. */
#define KERNEL_LAUNCH_WORKSPACE_BYTES ((size_t)16 << 20)

typedef struct kernel_launch {
  size_t upload_bytes; /* from the start of the table; 0 if all travels as kernel parameters */
  /* The rest is for kernel_launch_start. */
  const void *table;
  uint32_t jobs, counts[40];
  int blocks_per_multiprocessor;
  int64_t partial_bytes; /* the workspace that it needs, which a kernel fills with sums to add */
} kernel_launch;

/* Where a launch runs. The calling thread's current device is the stream's. */
typedef struct kernel_launch_site {
  void *stream;        /* a cudaStream_t */
  const void *table;   /* the uploaded table, aligned to 16 bytes; busy until the launch is done */
  void *workspace;     /* device memory, aligned to 16 bytes, with any content; one per stream */
  int multiprocessors; /* of the device */
} kernel_launch_site;

/* Loads every kernel onto the current device. CUDA would leave that to a kernel's first launch,
 * which then needs free memory and may wait for all streams. Returns a cudaError_t. */
int kernel_launch_load(void);

/* Describes 1 to KERNEL_LAUNCH_TASKS tasks of one kind in `table`: host memory of
 * KERNEL_LAUNCH_TABLE_BYTES(count), aligned to 16 bytes, that stays until kernel_launch_start
 * returns. The tasks and their operations are not needed afterwards.
 *
 * Every pointer of a task must be one that the device can use, aligned to its dtype's size (not so
 * for COPY and ZERO, which take any). Operands move fastest if one and the same element starts at a
 * multiple of 16 bytes in all of them. A task writes only
 * its own elements of `transposed` and its own tiles' scales. `on_device` is not read. */
void kernel_launch_pack(const struct fp8_task *tasks, size_t count, void *table,
                        kernel_launch *launch);

/* Queues a copy of `bytes`, a multiple of 4, to the device. `from` is free on return, also if a
 * graph captures the copy. Returns a cudaError_t. */
int kernel_launch_upload(void *to, const void *from, size_t bytes, void *stream);

/* Queues the kernels on the site's stream. Returns a cudaError_t; after a failure, some of them may
 * still have been queued. */
int kernel_launch_start(const kernel_launch *launch, const kernel_launch_site *site);

#ifdef __cplusplus
}
#endif
