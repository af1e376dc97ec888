/* Other clients' loads, beside which a small request is timed. */
#pragma once

#include "harness.h"

typedef struct neighbour {
  const char *name;
  /* `address` is the other tenant's. Sizes are divided by `shrink`. */
  void (*start)(const bench_daemon *daemon, const char *address, int shrink);
} neighbour;

/* The last has no name. */
extern const neighbour NEIGHBOURS[];

void stop_neighbours(void);

/* This program, with this option and an address, is a gRPC client that asks and then freezes. */
#define NEVER_READ "--never-read"
_Noreturn void never_read(const char *address);
