/* What bounds a tenant's resident state. */
#pragma once

#include "core/error.h"

typedef struct resident_quota {
  int64_t limit; /* bytes of each tenant; 0 for none */
  /* Asked, from any thread, before a tenant that has `held` bytes of host memory takes `more`. It
   * is also told, with a negative `more`, of what is given back. May be NULL. */
  fp8d_status (*take)(void *context, int64_t held, int64_t more, fp8d_error *error);
  void *context;
} resident_quota;
