/* Queues the passes of a packed table. */
#include "cuda/launch.h"

#include "cuda/kernels/platform.cuh"

namespace {

struct Kernel {
  void (*function)(kernel_work);
  const char *name;
};

#define KERNEL(NAME, name) {run_##name, #name},
const Kernel passes[] = {KERNEL_PASSES(KERNEL)};
const Kernel adders[] = {KERNEL(, add_sums) KERNEL(, add_stats)};

int start(const Kernel &kernel, kernel_work work, int64_t units, const kernel_launch *launch,
          const kernel_launch_site *site) {
  work.share =
      fp8_ceil_div(units, fp8_max(1, site->multiprocessors) * launch->blocks_per_multiprocessor);
  const auto blocks = (unsigned)fp8_ceil_div(units, work.share);
  return start_kernel(kernel.function, kernel.name, blocks, work, site->stream);
}

/* The end of the whole grains from `begin` on that make at most `room` items, or else of one. */
int64_t window_end(const kernel_job *jobs, const kernel_entry *entries, uint32_t count,
                   int64_t begin, int64_t room) {
  const int64_t items = kernel_entry_end(entries[count - 1]);
  if (items - begin <= room) return items;
  const uint32_t index = kernel_entry_of(entries, count, begin + room);
  const int64_t chunks = kernel_grains_of(&jobs[kernel_entry_job(entries[index])]).chunks;
  const int64_t end = begin + room - (begin + room - kernel_entry_begin(entries, index)) % chunks;
  return end > begin ? end : begin + chunks;
}

/* Both stages of a sum, as often as the workspace fills up. */
int start_sums(int pass, kernel_work work, const kernel_entry *entries, const kernel_launch *launch,
               const kernel_launch_site *site) {
  const bool stats = pass == KERNEL_PASS_STATS;
  const int64_t room = launch->partial_bytes / (stats ? sizeof(fp8d_stats) : sizeof(double));
  const auto *jobs = (const kernel_job *)launch->table;
  const uint32_t count = work.entry_count;
  for (const int64_t items = work.end; work.begin < items; work.begin = work.end) {
    work.end = window_end(jobs, entries, count, work.begin, room);
    const int64_t touched = kernel_entry_of(entries, count, work.end - 1) -
                            kernel_entry_of(entries, count, work.begin) + 1;
    int error = start(passes[pass], work, work.end - work.begin, launch, site);
    if (!error) error = start(adders[stats], work, touched, launch, site);
    if (error) return error;
  }
  return 0;
}

} // namespace

int kernel_launch_load(void) {
  for (const Kernel &kernel : passes)
    if (const int error = load_kernel(kernel.function, kernel.name)) return error;
  for (const Kernel &kernel : adders)
    if (const int error = load_kernel(kernel.function, kernel.name)) return error;
  return kernel_upload_load();
}

int kernel_launch_start(const kernel_launch *launch, const kernel_launch_site *site) {
  const auto *jobs = (const kernel_job *)launch->table;
  const auto *entries = (const kernel_entry *)(jobs + launch->jobs);
  kernel_work work = {};
  work.partials = (double *)site->workspace;
  if (launch->upload_bytes)
    work.jobs = (const kernel_job *)site->table;
  else
    work.only = jobs[0];
  for (int pass = 0; pass < KERNEL_PASS_COUNT; entries += launch->counts[pass++]) {
    work.entry_count = launch->counts[pass];
    if (work.entry_count == 0) continue;
    if (work.jobs)
      work.entries = (const kernel_entry *)((const char *)work.jobs +
                                            ((const char *)entries - (const char *)jobs));
    work.end = kernel_entry_end(entries[work.entry_count - 1]);
    const int error = pass == KERNEL_PASS_SUM || pass == KERNEL_PASS_STATS
                          ? start_sums(pass, work, entries, launch, site)
                          : start(passes[pass], work, work.end, launch, site);
    if (error) return error;
  }
  return 0;
}
