#pragma once

#include <stdint.h>
#include <time.h>

/* Deadlines are readings of this clock; 0 is none. */
static inline int64_t fp8_now_ns(void) {
  struct timespec now;
  clock_gettime(CLOCK_MONOTONIC, &now);
  return (int64_t)now.tv_sec * 1000000000 + now.tv_nsec;
}

static inline struct timespec fp8_timespec(int64_t ns) {
  struct timespec time = {ns / 1000000000, ns % 1000000000};
  return time;
}
