#include "work.h"

enum { LONG_BYTES = 16 << 20 };

test_daemon server;

void start_faulty_server(void) {
  char program[4200];
  snprintf(program, sizeof program, "%s../tests/fp8d_faulty", test_program(""));
  test_daemon_start(&server, program, (const char *const[]){"--metrics", "127.0.0.1:0", NULL});
}

fp8d_client *connect_server(void) {
  fp8d_client *client;
  ASSERT_OK(fp8d_connect(server.local, TEST_PATIENTLY, &client, &test_error));
  return client;
}

void *shared_bytes(fp8d_client *client, size_t bytes) {
  void *data;
  ASSERT_OK(fp8d_alloc(client, FP8D_HOST, bytes, &data, &test_error));
  return data;
}

fp8d_status copy_bytes(fp8d_client *client, void *to, const void *from, size_t bytes) {
  const fp8d_tensor x = fp8_vector(FP8D_U8, (int64_t)bytes, from);
  const fp8d_tensor out = fp8_vector(FP8D_U8, (int64_t)bytes, to);
  return fp8d_run(client, &FP8D_OP(FP8D_OP_COPY, .x = {&x, 1}, .out = {&out, 1}), 1, NULL,
                  &test_error);
}

fp8d_status on_resident(fp8d_client *client, fp8d_op op, fp8_role role, const char *name,
                        int64_t bytes) {
  fp8d_tensor tensor = bytes ? fp8_vector(FP8D_U8, bytes, NULL) : (fp8d_tensor){0};
  tensor.place = FP8D_RESIDENT;
  tensor.name = name;
  *fp8_op_list(&op, role) = (fp8d_list){&tensor, 1};
  return fp8d_run(client, &op, 1, NULL, &test_error);
}

char *status_report(fp8d_client *client) {
  char *report;
  const fp8d_call_options options = {sizeof options, .report = &report};
  ASSERT_OK(fp8d_run(client, &FP8D_OP(FP8D_OP_STATUS), 1, &options, &test_error));
  return report;
}

void assert_serves(fp8d_client *client) {
  fp8d_client *own = client ? NULL : connect_server();
  char copy[8] = "";
  ASSERT_OK(copy_bytes(client ? client : own, copy, "serving", sizeof copy));
  ck_assert_str_eq(copy, "serving");
  fp8d_close(own);
}

void await_idle(void) {
  const char *const gauges[] = {"fp8d_connections",     "fp8d_tenants",
                                "fp8d_regions",         "fp8d_shared_bytes",
                                "fp8d_in_flight_bytes", "fp8d_waiting_batches"};
  for (size_t i = 0; i < sizeof gauges / sizeof *gauges; i++)
    test_daemon_await_metric(&server, gauges[i], 0);
}

long_batch *long_batch_new(fp8d_client *client, size_t reads) {
  long_batch *batch = shared_bytes(client, sizeof *batch + reads * sizeof *batch->reads);
  char *marks = shared_bytes(client, 2);
  marks[0] = 1;
  batch->one = fp8_vector(FP8D_U8, 1, marks);
  batch->begun = fp8_vector(FP8D_U8, 1, marks + 1);
  batch->from = fp8_vector(FP8D_U8, LONG_BYTES, shared_bytes(client, LONG_BYTES));
  batch->to = fp8_vector(FP8D_U8, LONG_BYTES, shared_bytes(client, LONG_BYTES));
  batch->ops[0] = FP8D_OP(FP8D_OP_COPY, .x = {&batch->one, 1}, .out = {&batch->begun, 1});
  batch->norm = fp8_vector(FP8D_F32, 1, batch->to.data);
  for (size_t i = 0; i < reads; i++)
    batch->reads[i] = fp8_vector(FP8D_F32, LONG_BYTES / sizeof(float), batch->from.data);
  batch->ops[1] = FP8D_OP(FP8D_OP_L2NORM, .x = {batch->reads, reads}, .total = {&batch->norm, 1});
  return batch;
}

fp8d_request *long_batch_begin(fp8d_client *client, const long_batch *batch) {
  fp8d_request *request;
  volatile char *begun = batch->begun.data;
  *begun = 0;
  ASSERT_OK(fp8d_submit(client, batch->ops, 2, NULL, &request, &test_error));
  while (!*begun && !fp8d_poll(request, 1)) continue;
  ck_assert(*begun);
  return request;
}
