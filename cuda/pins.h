/* Callers' host memory that is pinned for the copy engines. Pinning makes every page resident and
 * keeps it from being swapped, also those of a client's sparse region, so there is a budget. Safe
 * from several threads. */
#pragma once

#include <pthread.h>
#include <stddef.h>

typedef struct fp8_pins {
  int ordinal;
  pthread_mutex_t lock;
  size_t budget; /* what is left of it */
  struct fp8_pin *first;
} fp8_pins;

void fp8_pins_init(fp8_pins *pins, int ordinal);
/* All must have been removed. */
void fp8_pins_destroy(fp8_pins *pins);

/* Memory that cannot be pinned is left as it is, and may be removed all the same. */
void fp8_pins_add(fp8_pins *pins, void *data, size_t bytes);
void fp8_pins_remove(fp8_pins *pins, void *data);
