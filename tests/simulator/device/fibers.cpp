#include "tests/simulator/device/fibers.h"

#include <sys/mman.h>

#include "tests/simulator/device/platform.h"

namespace sim {

constexpr size_t guard_bytes = 64 << 10;
constexpr size_t mapped_bytes = 320 << 10;

Fiber::Fiber() {
  void *mapped = mmap(nullptr, mapped_bytes, PROT_READ | PROT_WRITE,
                      MAP_PRIVATE | MAP_ANONYMOUS | MAP_NORESERVE | MAP_STACK, -1, 0);
  if (mapped == MAP_FAILED || mprotect(mapped, guard_bytes, PROT_NONE) != 0)
    fault("no memory for a thread's stack");
  /* Stacks of one size would all begin in the same sets of the cache. */
  static __thread size_t made;
  stack = static_cast<char *>(mapped) + guard_bytes;
  stack_bytes = mapped_bytes - guard_bytes - made++ % 64 * 1088;
}

Fiber::~Fiber() { munmap(stack - guard_bytes, mapped_bytes); }

#ifdef __x86_64__

/* swapcontext makes a system call, which would take most of the simulator's time. */
extern "C" void sim_switch_stacks(void **save, void *load);
asm(R"(
  .pushsection .text
  .type sim_switch_stacks, @function
sim_switch_stacks:
  .irp register, rbp, rbx, r12, r13, r14, r15
  push %\register
  .endr
  mov %rsp, (%rdi)
  mov %rsi, %rsp
  .irp register, r15, r14, r13, r12, rbx, rbp
  pop %\register
  .endr
  ret
  .popsection
)");

/* A switch pops six registers and returns into `entry`, whose own return address is null. */
void Fiber::start(void (*entry)()) {
  void **frame = reinterpret_cast<void **>(stack + stack_bytes) - 8;
  for (int i = 0; i < 8; i++) frame[i] = nullptr;
  frame[6] = reinterpret_cast<void *>(entry);
  own = frame;
}

void Fiber::resume() { sim_switch_stacks(&caller, own); }
SIM_UNINSTRUMENTED void Fiber::yield() { sim_switch_stacks(&own, caller); }

#else

void Fiber::start(void (*entry)()) {
  getcontext(&own);
  own.uc_stack.ss_sp = stack;
  own.uc_stack.ss_size = stack_bytes;
  makecontext(&own, entry, 0);
}

void Fiber::resume() { swapcontext(&caller, &own); }
SIM_UNINSTRUMENTED void Fiber::yield() { swapcontext(&own, &caller); }

#endif

} // namespace sim
