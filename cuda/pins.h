/* Callers' host memory that is pinned for the copy engines. Pinning makes every page resident and
 * keeps it from being swapped, also those of a client's sparse region, so there is a budget. Safe
 * from several threads. */
#pragma once

#include <pthread.h>
#include <stddef.h>

typedef struct cuda_pins {
  int ordinal;
  pthread_mutex_t lock;
  size_t budget; /* what is left of it */
  struct cuda_pin *first;
} cuda_pins;

void cuda_pins_init(cuda_pins *pins, int ordinal);
/* All must have been removed. */
void cuda_pins_destroy(cuda_pins *pins);

/* Memory that cannot be pinned is left as it is, and may be removed all the same. */
void cuda_pins_add(cuda_pins *pins, void *data, size_t bytes);
void cuda_pins_remove(cuda_pins *pins, void *data);
