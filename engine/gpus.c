#include "engine/gpus.h"

#include <ctype.h>
#include <stdlib.h>

fp8d_status engine_add_backend(engine_instance *engine, fp8_backend *backend, fp8d_error *error) {
  fp8_task *tasks = malloc(backend->lanes * backend->launch_tasks * sizeof *tasks);
  if (!tasks) {
    backend->methods->close(backend);
    return fp8_fail_memory(error);
  }
  engine_lane *first = &engine->lanes[engine->lane_count];
  first->tasks = tasks;
  pthread_mutex_lock(&engine->lock);
  for (int i = 0; i < backend->lanes; i++) {
    first[i] = (engine_lane){engine, backend, i, .tasks = tasks + i * backend->launch_tasks};
    engine_condition_init(&first[i].changed);
  }
  engine->lane_count += backend->lanes;
  pthread_mutex_unlock(&engine->lock);
  return FP8D_OK;
}

static fp8d_status open_gpu(engine_instance *engine, int ordinal, fp8d_error *error) {
  if (engine->lane_count + FP8_MAX_LANES > ENGINE_LANES)
    return fp8_fail(error, FP8D_LIMIT, "an engine serves at most %d GPUs", ENGINE_MAX_GPUS);
  fp8_backend *gpu;
  FP8_TRY(cuda_open(ordinal, &engine->options.allocator, &gpu, error));
  FP8_TRY(engine_add_backend(engine, gpu, error));
  if (!engine->gpu) engine->gpu = gpu;
  return FP8D_OK;
}

fp8d_status engine_open_first_gpu(engine_instance *engine, fp8d_error *error) {
  const char *device = engine->options.device ? engine->options.device : "auto";
  if (strcmp(device, "cpu") == 0) {
    fp8_error_set(&engine->no_gpu, FP8D_UNAVAILABLE, "the device is set to cpu");
    return FP8D_OK;
  }
  if (strcmp(device, "auto") == 0) {
    engine->follows_tensors = engine->options.opens_gpus_on_need;
    fp8_error_set(&engine->no_gpu, FP8D_UNAVAILABLE, "no call has needed one");
    if (!engine->follows_tensors || engine_route_is_set(&engine->route))
      open_gpu(engine, 0, &engine->no_gpu);
    return FP8D_OK;
  }
  char *rest = NULL;
  const bool numbered = strncmp(device, "cuda:", 5) == 0 && isdigit((unsigned char)device[5]);
  const long ordinal = numbered ? strtol(device + 5, &rest, 10) : 0;
  if (!numbered || *rest || ordinal > INT16_MAX)
    return fp8_fail(error, FP8D_INVALID, "unknown device '%s': use auto, cpu or cuda:N", device);
  engine->route.always = true;
  const fp8d_status status = open_gpu(engine, (int)ordinal, error);
  if (status) fp8_error_prefix(error, "cannot use %s", device);
  return status;
}

bool engine_may_use_gpu(const engine_instance *engine) {
  return engine->gpu || engine->follows_tensors;
}

fp8_backend *engine_gpu(const engine_instance *engine) { return engine->gpu; }

static fp8_backend *open_gpu_numbered(const engine_instance *engine, int ordinal) {
  for (int i = 1; i < engine->lane_count; i++)
    if (cuda_ordinal(engine->lanes[i].backend) == ordinal) return engine->lanes[i].backend;
  return NULL;
}

static fp8d_status fail_without_gpu(const engine_instance *engine, fp8d_error *error) {
  return fp8_fail(error, FP8D_UNAVAILABLE, "device tensors need a GPU, but %s",
                  engine->no_gpu.message);
}

fp8d_status engine_locate(engine_instance *engine, const fp8d_op *ops, size_t count, int *ordinal,
                          fp8d_error *error) {
  if (!engine_may_use_gpu(engine)) return fail_without_gpu(engine, error);
  *ordinal = engine->follows_tensors ? -1 : cuda_ordinal(engine->gpu);
  const fp8d_status status = cuda_check_tensors(ops, count, ordinal, error);
  if (status != FP8D_UNAVAILABLE || engine->gpu) return status;
  engine->no_gpu = *error;
  return fail_without_gpu(engine, error);
}

fp8_backend *engine_link_state_gpu(const engine_link *link) {
  fp8_backend *home = resident_state_backend(link->tenant->state);
  return home->place == FP8D_DEVICE ? home : NULL;
}

fp8_backend *engine_link_gpu(const engine_link *link, int ordinal, bool with_state) {
  fp8_backend *gpu = open_gpu_numbered(link->engine, ordinal);
  return !with_state || gpu == engine_link_state_gpu(link) ? gpu : NULL;
}

fp8d_status engine_link_open_gpu(engine_link *link, int ordinal, bool with_state,
                                 fp8d_error *error) {
  engine_instance *engine = link->engine;
  engine_tenant *tenant = link->tenant;
  const fp8_backend *home = engine_link_state_gpu(link);
  if (with_state && home && !resident_state_is_empty(tenant->state))
    return fp8_fail(error, FP8D_INVALID,
                    "the tensors are on cuda:%d, but this client's resident state is on %s: use a "
                    "client for each GPU that has state",
                    ordinal, home->name);
  if (!open_gpu_numbered(engine, ordinal) && open_gpu(engine, ordinal, error) != FP8D_OK) {
    if (!engine->gpu) engine->no_gpu = *error;
    return error->status;
  }
  if (!with_state) return FP8D_OK;
  engine_fence_clear(&tenant->fence);
  return resident_state_move(tenant->state, open_gpu_numbered(engine, ordinal), cuda_upload, error);
}
