/* Fails each allocation of a call in turn: in the client or in the daemon, on the local socket or
 * over gRPC. The call must give the right result or say why not, and the next one must work. */
#include "client/lib/grpc_module.h"
#include "tests/allocations/failing.h"
#include "tests/support/batch.h"
#include "tests/support/daemon.h"

__typeof__(client_grpc_open) __wrap_client_grpc_open;

fp8d_status __wrap_client_grpc_open(const char *target, const fp8d_connect_options *options,
                                    client_transport **transport, fp8d_error *error) {
  return client_grpc_entry.open(target, options, transport, error);
}

/* LARGE elements go in pieces on the local socket, and a third of them do over gRPC. */
enum { SMALL = 1000, LARGE = 7 << 19 };

/* Every way of calling sets `out` to twice `x`. FP8 holds these values exactly. */
static float x[LARGE], out[LARGE];

#define DOUBLING(from, to, count)                                                                  \
  OP(SCALE, .x = LIST(HOST(F32, from, count)), .out = LIST(HOST(F32, to, count)), .factor = 2)

static fp8d_status run_one_batch(int64_t count) { return BATCH(DOUBLING(x, out, count)); }

/* Its message is too large for the buffers that a connection starts with. */
static fp8d_status run_a_long_list(int64_t count) {
  static fp8d_tensor from[SMALL], to[SMALL];
  for (int64_t i = 0; i < count; i++) {
    from[i] = HOST(F32, x + i, 1);
    to[i] = HOST(F32, out + i, 1);
  }
  return RUN(SCALE, .x = {from, (size_t)count}, .out = {to, (size_t)count}, .factor = 2);
}

/* With one scale for the tensor, the pieces take two passes. */
static fp8d_status quantize_and_back(int64_t count) {
  static uint8_t codes[LARGE];
  float scale_inv = 0;
  const fp8d_list quantized = LIST(HOST(E4M3FN, codes, count));
  memset(codes, 0, (size_t)count);
  FP8_TRY(RUN(QUANTIZE, .x = LIST(HOST(F32, x, count)), .out = quantized,
              .scale_inv = LIST(HOST(F32, &scale_inv, 1)), .options = FP8D_POW2));
  scale_inv *= 2;
  return RUN(DEQUANTIZE, .x = quantized, .scale_inv = LIST(HOST(F32, &scale_inv, 1)),
             .out = LIST(HOST(F32, out, count)));
}

/* If a failure left the name behind, the next call could not create it. */
static fp8d_status use_resident_state(int64_t count) {
  const fp8d_list kept = LIST(NAMED("w"));
  const fp8d_op ops[] = {OP(CREATE, .out = LIST(NEW(F32, "w", count))),
                         OP(WRITE, .x = LIST(HOST(F32, x, count)), .out = kept),
                         OP(SCALE, .x = kept, .out = LIST(HOST(F32, out, count)), .factor = 2),
                         OP(DESCRIBE, .x = kept), OP(FREE, .x = kept)};
  char *report = NULL;
  const fp8d_call_options options = {sizeof options, .report = &report};
  FP8_TRY(fp8d_run(test_client, ops, sizeof ops / sizeof *ops, &options, &test_error));
  const bool described = report && strstr(report, "\"w\"");
  free(report);
  return described ? FP8D_OK : fp8_fail(&test_error, FP8D_INTERNAL, "the report is missing");
}

static fp8d_status submit_and_wait(int64_t count) {
  enum { REQUESTS = 4 };
  const int64_t part = count / REQUESTS;
  fp8d_request *requests[REQUESTS];
  fp8d_status status = FP8D_OK;
  int submitted = 0;
  while (submitted < REQUESTS && status == FP8D_OK) {
    const int64_t first = submitted * part;
    status = fp8d_submit(test_client, &DOUBLING(x + first, out + first, part), 1, NULL,
                         &requests[submitted], &test_error);
    submitted += status == FP8D_OK;
  }
  for (int i = 0; i < submitted; i++) {
    const fp8d_status result = fp8d_wait(requests[i], status == FP8D_OK ? &test_error : NULL);
    if (status == FP8D_OK) status = result;
  }
  return status;
}

/* The first run has the daemon keep the plan, and the second uses what it kept. */
static fp8d_status run_twice(fp8d_plan *plan) {
  fp8d_request *request;
  FP8_TRY(fp8d_plan_set(plan, 0, "factor", 3, &test_error));
  FP8_TRY(fp8d_plan_run(plan, NULL, &test_error));
  FP8_TRY(fp8d_plan_set(plan, 0, "factor", 2, &test_error));
  FP8_TRY(fp8d_plan_submit(plan, NULL, &request, &test_error));
  return fp8d_wait(request, &test_error);
}

static fp8d_status run_a_plan(int64_t count) {
  fp8d_plan *plan;
  FP8_TRY(fp8d_plan_create(test_client, &DOUBLING(x, out, count), 1, &plan, &test_error));
  const fp8d_status status = run_twice(plan);
  fp8d_plan_free(plan);
  return status;
}

static fp8d_status use_a_buffer(int64_t count) {
  fp8d_buffer *buffer;
  FP8_TRY(fp8d_buffer_take(test_client, LARGE * sizeof *x, NULL, &buffer, &test_error));
  const fp8d_status status = BATCH(DOUBLING(x, fp8d_buffer_data(buffer), count));
  memcpy(out, fp8d_buffer_data(buffer), (size_t)count * sizeof *x);
  fp8d_buffer_release(buffer);
  return status;
}

static fp8d_status use_shared_memory(int64_t count) {
  const size_t bytes = (size_t)count * sizeof *x;
  void *shared;
  FP8_TRY(fp8d_alloc(test_client, FP8D_HOST, bytes, &shared, &test_error));
  memcpy(shared, x, bytes);
  const fp8d_status status = BATCH(DOUBLING(shared, shared, count));
  memcpy(out, shared, bytes);
  fp8d_free(test_client, shared);
  return status;
}

static const struct way {
  const char *name;
  fp8d_status (*call)(int64_t count);
  int64_t count;
} ways[] = {{"a small batch", run_one_batch, SMALL},
            {"a long list", run_a_long_list, SMALL},
            {"a batch in pieces", run_one_batch, LARGE},
            {"two passes in pieces", quantize_and_back, LARGE},
            {"resident state", use_resident_state, SMALL},
            {"submit and wait", submit_and_wait, SMALL},
            {"a plan", run_a_plan, SMALL},
            {"fp8d_alloc", use_shared_memory, SMALL},
            {"a buffer", use_a_buffer, SMALL}};
enum { WAYS = sizeof ways / sizeof *ways };

/* A wrong result is FP8D_INTERNAL. */
static fp8d_status connect_and_call(const char *address, const struct way *way) {
  if (!test_client) FP8_TRY(fp8d_connect(address, TEST_PATIENTLY, &test_client, &test_error));
  memset(out, 0, (size_t)way->count * sizeof *out);
  FP8_TRY(way->call(way->count));
  for (int64_t i = 0; i < way->count; i++)
    if (out[i] != 2 * x[i])
      return fp8_fail(&test_error, FP8D_INTERNAL, "element %lld is %g", (long long)i, out[i]);
  return FP8D_OK;
}

/* gRPC has one status for a limit and for memory, which the client reports as the former. A daemon
 * that has no memory for an answer can only end the connection, but it must not fall silent. */
static bool is_clear(fp8d_status status, failing_side side) {
  const bool in_daemon = side == FAILING_IN_PROGRAMS;
  if (status == FP8D_NO_MEMORY || (status == FP8D_LIMIT && in_daemon))
    return strstr(test_error.message, "memory") != NULL;
  return status == FP8D_UNAVAILABLE && in_daemon &&
         strstr(test_error.message, "closed the connection");
}

static void start_daemon(test_daemon *daemon, bool grpc) {
  test_daemon_start(daemon, failing_program("fp8d_failing"),
                    (const char *const[]){"--device", "cpu", "--threads", "1",
                                          grpc ? "--listen" : NULL, "127.0.0.1:0", NULL});
}

/* The side that fails starts anew each time, or its pools would hide allocations. */
static void fail_each_allocation(failing_side side, bool grpc, struct way way) {
  if (grpc && way.count == LARGE) way.count /= 3;
  for (int64_t i = 0; i < way.count; i++) x[i] = (float)(i % 13 + 1);
  failing_choose(side);
  test_daemon daemon;
  start_daemon(&daemon, grpc);
  int errors = 0;
  for (long count = 0, failed = true; failed; count++) {
    const char *address = grpc ? daemon.grpc : daemon.local;
    failing_start(count);
    const fp8d_status status = connect_and_call(address, &way);
    failed = failing_stop();
    errors += status != FP8D_OK;
    ck_assert_msg(status == FP8D_OK || (failed && is_clear(status, side)),
                  "%s, allocation %ld: %s: %s", way.name, count, fp8d_status_name(status),
                  test_error.message);
    ck_assert_msg(connect_and_call(address, &way) == FP8D_OK, "%s, after allocation %ld: %s",
                  way.name, count, test_error.message);
    test_disconnect();
    if (side == FAILING_HERE && failed) continue;
    test_daemon_stop(&daemon);
    if (failed) start_daemon(&daemon, grpc);
  }
  ck_assert_int_ge(errors, 3);
}

START_TEST(in_the_local_client) { fail_each_allocation(FAILING_HERE, false, ways[_i]); }
END_TEST

START_TEST(in_the_grpc_client) { fail_each_allocation(FAILING_HERE, true, ways[_i]); }
END_TEST

START_TEST(in_the_daemon_on_its_socket) {
  fail_each_allocation(FAILING_IN_PROGRAMS, false, ways[_i]);
}
END_TEST

START_TEST(in_the_daemon_over_grpc) { fail_each_allocation(FAILING_IN_PROGRAMS, true, ways[_i]); }
END_TEST

TEST_CASES(transports) {
  tcase_add_loop_test(cases, in_the_local_client, 0, WAYS);
  tcase_add_loop_test(cases, in_the_grpc_client, 0, WAYS);
  tcase_add_loop_test(cases, in_the_daemon_on_its_socket, 0, WAYS);
  tcase_add_loop_test(cases, in_the_daemon_over_grpc, 0, WAYS);
}
