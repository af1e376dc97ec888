/* Queues the passes of a packed table. */
#include "cuda/launch.h"

#include "cuda/kernels/platform.cuh"

namespace {

struct Kernel {
  void (*function)(fp8_work);
  const char *name;
};

#define KERNEL(NAME, name) {fp8_kernel_##name, #name},
const Kernel passes[] = {FP8_PASSES(KERNEL)};
const Kernel adders[] = {KERNEL(, add_sums) KERNEL(, add_stats)};

int start(const Kernel &kernel, fp8_work work, int64_t units, const fp8_launch *launch,
          const fp8_launch_site *site) {
  work.share =
      fp8_ceil_div(units, fp8_max(1, site->multiprocessors) * launch->blocks_per_multiprocessor);
  const auto blocks = (unsigned)fp8_ceil_div(units, work.share);
  return start_kernel(kernel.function, kernel.name, blocks, work, site->stream);
}

/* The end of the whole grains from `begin` on that make at most `room` items, or else of one. */
int64_t window_end(const fp8_job *jobs, const fp8_entry *entries, uint32_t count, int64_t begin,
                   int64_t room) {
  const int64_t items = fp8_entry_end(entries[count - 1]);
  if (items - begin <= room) return items;
  const uint32_t index = fp8_entry_of(entries, count, begin + room);
  const int64_t chunks = fp8_grains_of(&jobs[fp8_entry_job(entries[index])]).chunks;
  const int64_t end = begin + room - (begin + room - fp8_entry_begin(entries, index)) % chunks;
  return end > begin ? end : begin + chunks;
}

/* Both stages of a sum, as often as the workspace fills up. */
int start_sums(int pass, fp8_work work, const fp8_entry *entries, const fp8_launch *launch,
               const fp8_launch_site *site) {
  const bool stats = pass == FP8_PASS_STATS;
  const int64_t room = launch->partial_bytes / (stats ? sizeof(fp8d_stats) : sizeof(double));
  const auto *jobs = (const fp8_job *)launch->table;
  const uint32_t count = work.entry_count;
  for (const int64_t items = work.end; work.begin < items; work.begin = work.end) {
    work.end = window_end(jobs, entries, count, work.begin, room);
    const int64_t touched =
        fp8_entry_of(entries, count, work.end - 1) - fp8_entry_of(entries, count, work.begin) + 1;
    int error = start(passes[pass], work, work.end - work.begin, launch, site);
    if (!error) error = start(adders[stats], work, touched, launch, site);
    if (error) return error;
  }
  return 0;
}

} // namespace

int fp8_launch_load(void) {
  for (const Kernel &kernel : passes)
    if (const int error = load_kernel(kernel.function, kernel.name)) return error;
  for (const Kernel &kernel : adders)
    if (const int error = load_kernel(kernel.function, kernel.name)) return error;
  return 0;
}

int fp8_launch_start(const fp8_launch *launch, const fp8_launch_site *site) {
  const auto *jobs = (const fp8_job *)launch->table;
  const auto *entries = (const fp8_entry *)(jobs + launch->jobs);
  fp8_work work = {};
  work.partials = (double *)site->workspace;
  if (launch->upload_bytes)
    work.jobs = (const fp8_job *)site->table;
  else
    work.only = jobs[0];
  for (int pass = 0; pass < FP8_PASS_COUNT; entries += launch->counts[pass++]) {
    work.entry_count = launch->counts[pass];
    if (work.entry_count == 0) continue;
    if (work.jobs)
      work.entries = (const fp8_entry *)((const char *)work.jobs +
                                         ((const char *)entries - (const char *)jobs));
    work.end = fp8_entry_end(entries[work.entry_count - 1]);
    const int error = pass == FP8_PASS_SUM || pass == FP8_PASS_STATS
                          ? start_sums(pass, work, entries, launch, site)
                          : start(passes[pass], work, work.end, launch, site);
    if (error) return error;
  }
  return 0;
}
