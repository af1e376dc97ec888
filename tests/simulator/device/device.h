/* The simulated device: runs the shipped kernels on the host, behind cuda/launch.h. A kernel that
 * breaks a rule of real hardware gets one line on standard error, and the process aborts. */
#pragma once

#include <stdbool.h>
#include <stdint.h>

#ifdef __cplusplus
extern "C" {
#endif

/* One kernel launch with a copy of its parameters. */
typedef struct sim_kernel sim_kernel;

/* Runs every block on the calling thread, in an order of blocks and threads drawn from `seed`.
 * Device memory must be accessible meanwhile. Different threads may run kernels at once. */
void sim_kernel_run(sim_kernel *kernel, uint64_t seed);
void sim_kernel_free(sim_kernel *kernel);
const char *sim_kernel_name(const sim_kernel *kernel);

/* Provided by the stand-in runtime, and called for each launch. It owns `kernel` from then on, also
 * if it fails: it runs it in stream order, then frees it. Returns a cudaError_t. */
int sim_runtime_launch(void *stream, sim_kernel *kernel);
/* Likewise provided, and called to load a kernel before its first launch. */
int sim_runtime_load(const char *name);

/* Whether kernels take the path of devices that convert FP8 in hardware (sm_89 and later). They do
 * unless this says otherwise or FP8D_SIM_SOFTWARE_FP8 is set. */
void sim_device_set_hardware_fp8(bool present);

/* The barriers that kernels have reached on this thread, each as "file:line"; NULL past the last.
 */
const char *sim_device_barrier(int index);
/* Has kernels on this thread run as if that barrier were not in the source. NULL puts it back. */
void sim_device_remove_barrier(const char *barrier);

#ifdef __cplusplus
}
#endif
