#include "server/metrics.h"

#include <inttypes.h>

static void declare(FILE *to, const char *name, const char *type, const char *help) {
  fprintf(to, "# HELP fp8d_%s %s\n# TYPE fp8d_%s %s\n", name, help, name, type);
}

static void write_gauge(FILE *to, const char *name, int64_t value, const char *help) {
  declare(to, name, "gauge", help);
  fprintf(to, "fp8d_%s %" PRId64 "\n", name, value);
}

static void write_counter(FILE *to, const char *name, uint64_t value, const char *help) {
  declare(to, name, "counter", help);
  fprintf(to, "fp8d_%s %" PRIu64 "\n", name, value);
}

static void write_by_transport(FILE *to, const char *name, const uint64_t *values,
                               const char *help) {
  declare(to, name, "counter", help);
  for (server_via via = 0; via < SERVER_VIA_COUNT; via++)
    fprintf(to, "fp8d_%s{transport=\"%s\"} %" PRIu64 "\n", name, server_via_name(via), values[via]);
}

static void write_histogram(FILE *to, const char *name, const engine_histogram *histogram,
                            double unit, const char *help) {
  declare(to, name, "histogram", help);
  uint64_t below = 0;
  for (int i = 0; i < ENGINE_BUCKETS - 1; i++) {
    below += histogram->buckets[i];
    fprintf(to, "fp8d_%s_bucket{le=\"%g\"} %" PRIu64 "\n", name, unit * (1 << i), below);
  }
  fprintf(to, "fp8d_%s_bucket{le=\"+Inf\"} %" PRIu64 "\n", name, histogram->count);
  fprintf(to, "fp8d_%s_sum %.15g\n", name, unit * (double)histogram->sum);
  fprintf(to, "fp8d_%s_count %" PRIu64 "\n", name, histogram->count);
}

static void write_service(server_service *service, FILE *to) {
  server_service_counters counters;
  server_service_read_counters(service, &counters);
  declare(to, "requests_total", "counter", "Batches that ended, and other refused requests.");
  for (server_via via = 0; via < SERVER_VIA_COUNT; via++)
    for (fp8d_status status = 0; status < SERVER_STATUS_COUNT; status++)
      fprintf(to, "fp8d_requests_total{transport=\"%s\",status=\"%s\"} %" PRIu64 "\n",
              server_via_name(via), fp8d_status_name(status), counters.requests[via][status]);
  write_by_transport(to, "received_bytes_total", counters.received, "Tensor bytes in requests.");
  write_by_transport(to, "sent_bytes_total", counters.sent, "Tensor bytes in results.");
  declare(to, "through_host_total", "counter",
          "Calls that copied device tensors through the host.");
  for (Fp8d__V1__Detour reason = 1; reason < PROTO_DETOUR_COUNT; reason++)
    fprintf(to, "fp8d_through_host_total{reason=\"%s\"} %" PRIu64 "\n", server_detour_name(reason),
            counters.detours[reason]);
  write_gauge(to, "tenants", counters.tenants, "Tenants that are connected.");
  write_gauge(to, "connections", counters.used[SERVER_LIMIT_CONNECTIONS], "Open links and calls.");
  write_gauge(to, "regions", counters.used[SERVER_LIMIT_REGIONS], "Regions that clients share.");
  write_gauge(to, "shared_bytes", counters.used[SERVER_LIMIT_SHARED], "Bytes in those regions.");
  write_gauge(to, "in_flight_bytes", counters.used[SERVER_LIMIT_IN_FLIGHT],
              "Memory held for unanswered requests.");
  write_gauge(to, "memory_bytes", counters.used[SERVER_LIMIT_MEMORY],
              "Host memory that counts against --max-memory.");
  declare(to, "limit", "gauge", "The value of each option that sets a limit.");
  for (server_limit limit = 0; limit < SERVER_LIMIT_COUNT; limit++)
    fprintf(to, "fp8d_limit{option=\"%s\"} %" PRId64 "\n", server_limit_info_of(limit)->option,
            server_service_options(service)->limits[limit]);
}

static void write_ledger(server_ledger *ledger, FILE *to) {
  const server_ledger_counters counters = server_ledger_read_counters(ledger);
  write_gauge(to, "unclean_stop", counters.was_left_unclean,
              "1 if the last daemon crashed or could not save.");
  write_gauge(to, "unsaved_seconds", counters.unsaved_seconds,
              "The age of the oldest change that no snapshot holds.");
  write_gauge(to, "unrestored_files", counters.bad_files, "Snapshots that could not be restored.");
  write_counter(to, "failed_saves_total", counters.failed_saves,
                "Snapshots that could not be written.");
}

static void write_engine(engine_instance *engine, FILE *to) {
  engine_counters counters;
  engine_read_counters(engine, &counters);
  declare(to, "operations_total", "counter", "Operations, by kind.");
  for (fp8d_op_kind kind = 0; kind < FP8_KIND_LIMIT; kind++)
    if (fp8_op_info_of(kind))
      fprintf(to, "fp8d_operations_total{kind=\"%s\"} %" PRIu64 "\n", fp8_op_info_of(kind)->name,
              counters.operations[kind]);
  write_counter(to, "ordered_total", counters.ordered, "Batches that were answered once queued.");
  write_counter(to, "kernel_bytes_total", counters.bytes, "Bytes read and written by kernels.");
  write_counter(to, "overflows_total", counters.overflows, "Batches that met Inf or NaN.");
  write_gauge(to, "waiting_batches", (int64_t)counters.waiting, "Batches queued or running.");
  write_histogram(to, "queue_seconds", &counters.queue_us, 1e-6,
                  "Time from a batch's admission to its first launch.");
  write_histogram(to, "launch_batches", &counters.launch_batches, 1, "Batches in one launch.");
  write_histogram(to, "launch_tensors", &counters.launch_tensors, 1, "Tensors in one launch.");
  write_gauge(to, "resident_bytes", counters.resident_bytes, "Resident bytes of all tenants.");
  write_gauge(to, "device_used_bytes", counters.memory.used, "Device memory in use.");
  write_gauge(to, "device_pooled_bytes", counters.memory.pooled, "Device memory kept for reuse.");
  write_gauge(to, "device_size_bytes", counters.memory.total, "The GPU's memory, or 0.");
}

void server_metrics_write(server_service *service, FILE *to) {
  const fp8_backend *gpu = engine_gpu(server_service_engine(service));
  declare(to, "info", "gauge", "The version and the device.");
  fprintf(to, "fp8d_info{version=\"" FP8D_VERSION "\",device=\"%s\"} 1\n", gpu ? gpu->name : "cpu");
  write_gauge(to, "serving", server_service_is_serving(service),
              "1, or 0 while stopping, without descriptors, or after the GPU is lost.");
  write_service(service, to);
  write_ledger(server_service_ledger(service), to);
  write_engine(server_service_engine(service), to);
}
