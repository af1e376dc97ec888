#include "cuda/pins.h"

#include <stdlib.h>
#include <unistd.h>

#include "cuda/driver.h"

enum { HOST_SHARE = 4 };

typedef struct cuda_pin {
  struct cuda_pin *next;
  void *data;
  size_t bytes;
} pin;

void cuda_pins_init(cuda_pins *pins, int ordinal) {
  const size_t pages = (size_t)fp8_max(sysconf(_SC_PHYS_PAGES), 0) / HOST_SHARE;
  *pins = (cuda_pins){.ordinal = ordinal, .budget = pages * (size_t)getpagesize()};
  pthread_mutex_init(&pins->lock, NULL);
}

void cuda_pins_destroy(cuda_pins *pins) { pthread_mutex_destroy(&pins->lock); }

static bool enlist(cuda_pins *pins, void *data, size_t bytes) {
  pthread_mutex_lock(&pins->lock);
  pin *added = bytes <= pins->budget ? malloc(sizeof *added) : NULL;
  if (added) {
    *added = (pin){pins->first, data, bytes};
    pins->first = added;
    pins->budget -= bytes;
  }
  pthread_mutex_unlock(&pins->lock);
  return added != NULL;
}

static bool delist(cuda_pins *pins, const void *data) {
  pthread_mutex_lock(&pins->lock);
  pin **link = &pins->first;
  while (*link && (*link)->data != data) link = &(*link)->next;
  pin *found = *link;
  const bool listed = found != NULL;
  if (listed) {
    *link = found->next;
    pins->budget += found->bytes;
    free(found);
  }
  pthread_mutex_unlock(&pins->lock);
  return listed;
}

void cuda_pins_add(cuda_pins *pins, void *data, size_t bytes) {
  if (!enlist(pins, data, bytes)) return;
  cuda_visit visit;
  if (cuda_device_enter(pins->ordinal, &visit, NULL) != FP8D_OK ||
      CUDA_CALL(NULL, cudaHostRegister, data, bytes, cudaHostRegisterDefault) != FP8D_OK)
    delist(pins, data);
  cuda_device_leave(&visit);
}

void cuda_pins_remove(cuda_pins *pins, void *data) {
  if (!delist(pins, data)) return;
  cuda_visit visit;
  cuda_device_enter(pins->ordinal, &visit, NULL);
  CUDA_CALL(NULL, cudaHostUnregister, data);
  cuda_device_leave(&visit);
}
