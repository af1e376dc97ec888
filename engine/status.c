/* The engine's counters, and the report of FP8D_OP_STATUS. */
#include <stdio.h>

#include "core/clock.h"
#include "engine/internal.h"

void engine_histogram_add(engine_histogram *histogram, uint64_t value) {
  const int bucket = value <= 1 ? 0 : 64 - __builtin_clzll(value - 1);
  histogram->buckets[bucket < ENGINE_BUCKETS ? bucket : ENGINE_BUCKETS - 1]++;
  histogram->count++;
  histogram->sum += value;
}

void engine_read_counters(engine_instance *engine, engine_counters *counters) {
  pthread_mutex_lock(&engine->lock);
  *counters = engine->counters;
  const engine_tenant *tenant;
  LIST_FOREACH(tenant, &engine->tenants, neighbours) {
    counters->resident_bytes += resident_state_bytes(tenant->state);
  }
  pthread_mutex_unlock(&engine->lock);
  fp8_backend *home = engine->gpu ? engine->gpu : engine->cpu;
  counters->memory = home->methods->memory_use(home);
}

static json_t *histogram_json(const engine_histogram *histogram) {
  json_t *buckets = json_array();
  for (int i = 0; i < ENGINE_BUCKETS; i++)
    json_array_append_new(buckets, json_integer((json_int_t)histogram->buckets[i]));
  const double mean = histogram->count ? (double)histogram->sum / (double)histogram->count : 0;
  return json_pack("{sI sf so}", "count", (json_int_t)histogram->count, "mean", mean, "buckets",
                   buckets);
}

static json_t *operations_json(const engine_counters *counters) {
  json_t *operations = json_object();
  for (int kind = 0; kind < FP8_KIND_LIMIT; kind++)
    if (counters->operations[kind])
      json_object_set_new(operations, fp8_op_info_of(kind)->name,
                          json_integer((json_int_t)counters->operations[kind]));
  return operations;
}

static json_t *route_json(const engine_route *route) {
  if (route->always) return json_string("always");
  json_t *rules = json_object();
  for (int kind = 0; kind < FP8_KIND_LIMIT; kind++)
    if (route->from_bytes[kind])
      json_object_set_new(rules, fp8_op_info_of(kind)->name, json_integer(route->from_bytes[kind]));
  return rules;
}

static json_t *gpu_json(const engine_instance *engine) {
  const fp8_backend *gpu = engine->gpu;
  if (!gpu) return json_null();
  char uuid[2 * sizeof gpu->uuid + 1];
  for (size_t i = 0; i < sizeof gpu->uuid; i++) snprintf(uuid + 2 * i, 3, "%02x", gpu->uuid[i]);
  return json_pack("{ss ss ss so}", "name", gpu->name, "description", gpu->description, "uuid",
                   uuid, "route", route_json(&engine->route));
}

static json_t *limits_json(const engine_options *options) {
  return json_pack("{si sI si si sI sI}", "operations_per_batch", FP8_MAX_OPS, "tensors_per_batch",
                   (json_int_t)FP8_MAX_TENSORS, "rank", FP8D_MAX_RANK, "name_length", FP8D_MAX_NAME,
                   "resident_bytes", (json_int_t)options->resident.limit, "temporary_bytes",
                   (json_int_t)options->scratch_limit);
}

json_t *engine_status(engine_instance *engine, engine_tenant *tenant) {
  engine_counters counters;
  engine_read_counters(engine, &counters);
  const fp8_backend *home = engine->gpu ? engine->gpu : engine->cpu;
  /* clang-format off */
  json_t *status = json_pack(
      "{ss ss ss ss so ss* ss sf sI sI sI sI sI sI so so so so s{sI sI sI} so}",
      "version", FP8D_VERSION,
      "device", home->name,
      "description", home->description,
      "cpu", engine->cpu->description,
      "gpu", gpu_json(engine),
      "no_gpu", engine->gpu ? NULL : engine->no_gpu.message,
      "tenant", tenant->name,
      "uptime_seconds", (double)(fp8_now_ns() - engine->opened_ns) / 1e9,
      "batches", (json_int_t)counters.batches,
      "failed", (json_int_t)counters.failed,
      "ordered", (json_int_t)counters.ordered,
      "waiting", (json_int_t)counters.waiting - 1, /* but for the one that asks */
      "overflows", (json_int_t)counters.overflows,
      "bytes", (json_int_t)counters.bytes,
      "operations", operations_json(&counters),
      "queue_us", histogram_json(&counters.queue_us),
      "launch_batches", histogram_json(&counters.launch_batches),
      "launch_tensors", histogram_json(&counters.launch_tensors),
      "memory", "used", (json_int_t)counters.memory.used,
                "pooled", (json_int_t)counters.memory.pooled,
                "total", (json_int_t)counters.memory.total,
      "limits", limits_json(&engine->options));
  /* clang-format on */
  if (!status) return NULL;
  resident_state_add_status(tenant->state, status);
  if (engine->options.on_status) engine->options.on_status(engine->options.context, status);
  return status;
}
