/* Runs a block as one fiber per thread. Each warp, in a seeded order, runs as far as it can before
 * the next one starts, so a missing barrier shows as the largest possible skew. */
#include "tests/simulator/device/device.h"

#include <fenv.h>
#include <stdio.h>
#include <stdlib.h>

#include <algorithm>
#include <atomic>
#include <memory>
#include <numeric>
#include <vector>

#include "tests/simulator/device/fibers.h"
#include "tests/simulator/device/platform.h"

__thread sim::Index threadIdx;
__thread sim::Index blockIdx;

struct sim_kernel {
  std::function<void()> thread; /* the kernel with its parameter */
  const char *name;
  unsigned blocks;
};

namespace {

constexpr unsigned lanes = 32;
constexpr unsigned warps = KERNEL_THREADS / lanes;
constexpr size_t shared_limit = 48 << 10;
constexpr int poison = 0x7B; /* huge as a float or double, where NaN would be skipped by an amax */

enum class Wait { end, barrier, shuffle };

struct Thread {
  sim::Fiber fiber;
  Wait wait = Wait::end;
  const char *site = "";
  uint64_t offered = 0, received = 0;
  unsigned from_lane = 0;
};

struct SharedVariable {
  const void *declaration;
  size_t bytes;
  std::unique_ptr<char[]> memory;
};

struct Device {
  Thread threads[KERNEL_THREADS];
  const sim_kernel *kernel = nullptr;
  uint64_t random = 0;
  std::vector<SharedVariable> shared;
  std::vector<const char *> barriers;
  const char *removed_barrier = nullptr;
};

__thread Device *running __attribute__((tls_model("initial-exec")));
std::atomic<bool> hardware_fp8{!getenv("FP8D_SIM_SOFTWARE_FP8")};

Device &own_device() {
  static thread_local const auto device = std::make_unique<Device>();
  return *device;
}

/* A permutation of 0 to `size` - 1, drawn from the seed. */
class Order {
public:
  explicit Order(unsigned count) : size(count) {
    running->random = running->random * 6364136223846793005U + 1442695040888963407U;
    next = (unsigned)(running->random >> 24) % size;
    step = (unsigned)(running->random >> 44) % size | 1;
    while (std::gcd(step, size) != 1) step++;
    step %= size;
  }

  unsigned take() {
    next += step;
    if (next >= size) next -= size;
    return next;
  }

private:
  unsigned size, next, step;
};

uint64_t wait_at(Wait wait, const char *site, uint64_t offered) {
  Thread &thread = running->threads[threadIdx.x];
  thread.wait = wait;
  thread.site = site;
  thread.offered = offered;
  thread.fiber.yield();
  return thread.received;
}

SIM_UNINSTRUMENTED void thread_main() {
  running->kernel->thread();
  Thread &thread = running->threads[threadIdx.x];
  thread.wait = Wait::end;
  thread.site = "the kernel's end";
  thread.fiber.yield();
}

void require_together(const Thread &a, const Thread &b) {
  if (a.site == b.site || strcmp(a.site, b.site) == 0) return;
  const bool shuffles = a.wait == Wait::shuffle || b.wait == Wait::shuffle;
  sim::fault(shuffles ? "a warp diverged around a shuffle: "
                      : "a block diverged around a barrier: ",
             a.wait > b.wait ? a.site : b.site);
}

/* Runs a warp up to its next barrier or its end. */
void run_warp(unsigned warp) {
  Thread *const threads = running->threads + warp * lanes;
  Order order(lanes);
  do {
    for (unsigned i = 0; i < lanes; i++) {
      threadIdx.x = warp * lanes + order.take();
      running->threads[threadIdx.x].fiber.resume();
    }
    for (unsigned lane = 0; lane < lanes; lane++) {
      require_together(threads[0], threads[lane]);
      const unsigned from = threads[lane].from_lane;
      threads[lane].received = threads[from < lanes ? from : lane].offered;
    }
  } while (threads[0].wait == Wait::shuffle);
}

void run_block() {
  for (const SharedVariable &variable : running->shared)
    memset(variable.memory.get(), poison, variable.bytes);
  for (Thread &thread : running->threads) thread.fiber.start(thread_main);
  do {
    Order order(warps);
    for (unsigned i = 0; i < warps; i++) run_warp(order.take());
    uint64_t any = 0;
    for (const Thread &thread : running->threads) {
      require_together(running->threads[0], thread);
      any |= thread.offered;
    }
    for (Thread &thread : running->threads) thread.received = any;
  } while (running->threads[0].wait == Wait::barrier);
}

} // namespace

void sim::fault(const char *what, const char *site) {
  fprintf(stderr, "simulated GPU: %s%s (kernel %s, block %u)\n", what, site,
          running ? running->kernel->name : "none", blockIdx.x);
  abort();
}

void *sim::shared(const void *declaration, size_t bytes) {
  size_t total = bytes;
  for (const SharedVariable &variable : running->shared) {
    if (variable.declaration == declaration) return variable.memory.get();
    total += variable.bytes;
  }
  if (total > shared_limit) fault("more than 48 KiB of shared memory");
  running->shared.push_back({declaration, bytes, std::make_unique<char[]>(bytes)});
  return memset(running->shared.back().memory.get(), poison, bytes);
}

void sim::barrier(const char *site) {
  const auto is_this = [&](const char *other) { return other && strcmp(other, site) == 0; };
  std::vector<const char *> &known = running->barriers;
  if (threadIdx.x == 0 && std::none_of(known.begin(), known.end(), is_this)) known.push_back(site);
  if (!is_this(running->removed_barrier)) wait_at(Wait::barrier, site, 0);
}

bool sim::barrier_or(bool value, const char *site) { return wait_at(Wait::barrier, site, value); }

uint64_t sim::shuffle(unsigned mask, uint64_t value, unsigned from_lane, const char *site) {
  if (mask != 0xFFFFFFFFU) fault("a shuffle of part of a warp: ", site);
  running->threads[threadIdx.x].from_lane = from_lane;
  return wait_at(Wait::shuffle, site, value);
}

bool has_hardware_fp8() { return hardware_fp8.load(std::memory_order_relaxed); }

int sim::load(const char *name) { return sim_runtime_load(name); }

int sim::start(std::function<void()> thread, const char *name, unsigned blocks, void *stream) {
  if (blocks == 0 || blocks > INT32_MAX) sim::fault("a grid of an invalid size for ", name);
  return sim_runtime_launch(stream, new sim_kernel{std::move(thread), name, blocks});
}

void sim_kernel_run(sim_kernel *kernel, uint64_t seed) {
  /* A GPU knows nothing of the host's rounding mode. */
  fenv_t callers;
  fegetenv(&callers);
  fesetenv(FE_DFL_ENV);
  running = &own_device();
  running->kernel = kernel;
  running->random = seed;
  Order order(kernel->blocks);
  for (unsigned i = 0; i < kernel->blocks; i++) {
    blockIdx.x = order.take();
    run_block();
  }
  running->shared.clear();
  running = nullptr;
  fesetenv(&callers);
}

void sim_kernel_free(sim_kernel *kernel) { delete kernel; }
const char *sim_kernel_name(const sim_kernel *kernel) { return kernel->name; }
void sim_device_set_hardware_fp8(bool present) { hardware_fp8 = present; }

const char *sim_device_barrier(int index) {
  const std::vector<const char *> &known = own_device().barriers;
  return (size_t)index < known.size() ? known[index] : nullptr;
}

void sim_device_remove_barrier(const char *barrier) { own_device().removed_barrier = barrier; }
