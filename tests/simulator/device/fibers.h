/* Stacks that one thread switches between.
 *
 * Sanitizers are not told of the switches. They cope because every function that they instrument
 * returns before its fiber ends, and nothing unwinds. */
#pragma once

#include <stddef.h>

#ifndef __x86_64__
#include <ucontext.h>
#endif

/* For the functions that are still running when a fiber ends. */
#if defined(__clang__) && __clang_major__ >= 14
#define SIM_UNINSTRUMENTED __attribute__((disable_sanitizer_instrumentation))
#else
#define SIM_UNINSTRUMENTED __attribute__((no_sanitize("address", "thread")))
#endif

namespace sim {

class Fiber {
public:
  Fiber();
  ~Fiber();
  Fiber(const Fiber &) = delete;
  Fiber &operator=(const Fiber &) = delete;

  /* The next `resume` calls `entry`, which must never return. */
  void start(void (*entry)());
  void resume();
  /* On the fiber: goes back to the caller of `resume`. */
  void yield();

private:
  char *stack;
  size_t stack_bytes;
#ifdef __x86_64__
  void *own = nullptr, *caller = nullptr;
#else
  ucontext_t own = {}, caller = {};
#endif
};

} // namespace sim
