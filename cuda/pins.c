#include "cuda/pins.h"

#include <stdlib.h>
#include <unistd.h>

#include "cuda/driver.h"

enum { HOST_SHARE = 4 };

typedef struct fp8_pin {
  struct fp8_pin *next;
  void *data;
  size_t bytes;
} pin;

void fp8_pins_init(fp8_pins *pins, int ordinal) {
  const size_t pages = (size_t)fp8_max(sysconf(_SC_PHYS_PAGES), 0) / HOST_SHARE;
  *pins = (fp8_pins){.ordinal = ordinal, .budget = pages * (size_t)getpagesize()};
  pthread_mutex_init(&pins->lock, NULL);
}

void fp8_pins_destroy(fp8_pins *pins) { pthread_mutex_destroy(&pins->lock); }

static bool enlist(fp8_pins *pins, void *data, size_t bytes) {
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

static bool delist(fp8_pins *pins, const void *data) {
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

void fp8_pins_add(fp8_pins *pins, void *data, size_t bytes) {
  if (!enlist(pins, data, bytes)) return;
  fp8_visit visit;
  if (fp8_device_enter(pins->ordinal, &visit, NULL) != FP8D_OK ||
      FP8_CUDA(NULL, cudaHostRegister, data, bytes, cudaHostRegisterDefault) != FP8D_OK)
    delist(pins, data);
  fp8_device_leave(&visit);
}

void fp8_pins_remove(fp8_pins *pins, void *data) {
  if (!delist(pins, data)) return;
  fp8_visit visit;
  fp8_device_enter(pins->ordinal, &visit, NULL);
  FP8_CUDA(NULL, cudaHostUnregister, data);
  fp8_device_leave(&visit);
}
