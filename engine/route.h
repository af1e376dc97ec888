/* Which back end runs a batch. It depends on operation, size and place, never on load. */
#pragma once

#include "engine/engine.h"

#define ENGINE_DEFAULT_ROUTE "quantize=256M,transpose=16M"

typedef struct engine_route {
  bool always;
  int64_t from_bytes[FP8_KIND_LIMIT]; /* of host input; 0 for never */
} engine_route;

fp8d_status engine_route_parse(const char *text, engine_route *route, fp8d_error *error);

/* Whether it sends any host operation to a GPU. */
bool engine_route_is_set(const engine_route *route);

/* For an engine that has a GPU, and a batch that uses no state. */
bool engine_route_to_gpu(const engine_route *route, const engine_job *job,
                         const fp8_batch_summary *summary);
