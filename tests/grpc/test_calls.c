/* Calls that should work, and the addresses that lead to them. */
#include <stdlib.h>
#include <sys/wait.h>
#include <unistd.h>

#include "common.h"
#include "tests/support/client_target.h"

START_TEST(the_conformance_cases_pass) {
  SERVE(NULL);
  fp8d_client *client = connect_plainly();
  const conf_target target = test_client_target(client, false);
  const conf_options options = {.level = test_full() ? CONF_LEVEL_STANDARD : CONF_LEVEL_QUICK};
  ASSERT_OK(conf_check(&target, &options, &test_error));
  fp8d_close(client);
  test_daemon_stop(&served);
}
END_TEST

/* With _i, the daemon's messages are smaller than a chunk and than inline data. */
START_TEST(calls_of_every_size) {
  SERVE("--max-message", _i ? "20K" : "64M");
  fp8d_client *client = connect_plainly();
  const int64_t counts[] = {1, 8191, 8192, 8193, 1 << 18, (1 << 18) + 1, 1 << 19, 3000001};
  for (size_t i = 0; i < sizeof counts / sizeof *counts; i++)
    ASSERT_OK(double_floats(client, counts[i], NULL));
  fp8d_close(client);
  test_daemon_stop(&served);
}
END_TEST

START_TEST(a_stateless_call_may_pass_the_bytes_in_flight) {
  SERVE("--max-tenant-in-flight", "12M");
  fp8d_client *client = connect_plainly();
  ASSERT_OK(double_floats(client, 8 << 20, NULL));
  fp8d_close(client);
  test_daemon_stop(&served);
}
END_TEST

START_TEST(a_resident_tensor_streams_both_ways) {
  enum { COUNT = 2500001 };
  float *values = calloc(2 * (size_t)COUNT, sizeof *values);
  for (int i = 0; i < COUNT; i++) values[i] = (float)i;
  SERVE(NULL);
  fp8d_client *client = connect_plainly();
  ASSERT_OK(on_resident(client, FP8D_OP_CREATE, NULL, COUNT));
  ASSERT_OK(on_resident(client, FP8D_OP_WRITE, values, COUNT));
  ASSERT_OK(on_resident(client, FP8D_OP_READ, values + COUNT, COUNT));
  ck_assert(memcmp((void *)values, (void *)(values + COUNT), COUNT * sizeof *values) == 0);
  free(values);
  fp8d_close(client);
  test_daemon_stop(&served);
}
END_TEST

/* With _i, the batch's description is past --max-message. */
START_TEST(a_long_list_of_scattered_tensors) {
  enum { COUNT = 30000 };
  static float values[COUNT][4], each[COUNT];
  static fp8d_tensor x[COUNT];
  for (int i = 0; i < COUNT; i++) {
    values[i][1] = (float)-i;
    x[i] = fp8_vector(FP8D_F32, 3, values[i]);
  }
  const fp8d_tensor norms = fp8_vector(FP8D_F32, COUNT, each);
  const fp8d_op op = FP8D_OP(FP8D_OP_L2NORM, .x = {x, COUNT}, .each = {&norms, 1});
  SERVE("--max-message", _i ? "64K" : "64M");
  fp8d_client *client = connect_plainly();
  const fp8d_status status = fp8d_run(client, &op, 1, NULL, &test_error);
  if (_i) {
    ASSERT_FAILS(status, FP8D_LIMIT, "--max-message");
  } else {
    ASSERT_OK(status);
    int right = 0;
    while (right < COUNT && each[right] == (float)right) right++;
    ck_assert_int_eq(right, COUNT);
  }
  ASSERT_OK(double_floats(client, 1, NULL));
  fp8d_close(client);
  test_daemon_stop(&served);
}
END_TEST

START_TEST(a_proxy_does_not_divert_loopback) {
  SERVE(NULL);
  char proxy[80];
  snprintf(proxy, sizeof proxy, "http://%s", served.metrics);
  setenv("grpc_proxy", proxy, 1);
  unsetenv("no_proxy");
  char address[64];
  snprintf(address, sizeof address, "localhost%s", strchr(served.grpc, ':'));
  fp8d_client *client = NULL;
  ASSERT_OK(fp8d_connect(_i ? address : served.grpc, TEST_PATIENTLY, &client, &test_error));
  ASSERT_OK(double_floats(client, 5, NULL));
  fp8d_close(client);
  test_daemon_stop(&served);
}
END_TEST

START_TEST(a_bad_address_is_named) {
  static const char *const BAD[] = {"127.0.0.1:", ":80",     "127.0.0.1:65536",    "127.0.0.1:1x",
                                    "::1:80",     "[::1:80", "http://127.0.0.1:80"};
  for (size_t i = 0; i < sizeof BAD / sizeof *BAD; i++)
    ASSERT_FAILS(proto_endpoint_parse(BAD[i], &(proto_endpoint){0}, &test_error), FP8D_INVALID,
                 BAD[i]);
  proto_endpoint endpoint;
  ASSERT_OK(proto_endpoint_parse("[::1]:80", &endpoint, &test_error));
  ck_assert_str_eq(endpoint.host, "::1");
  ck_assert_int_eq(endpoint.port, 80);
}
END_TEST

static int status_in_child(void) {
  const pid_t child = fork();
  if (child == 0) {
    fp8d_client *client = NULL;
    _exit((int)fp8d_connect(served.grpc, TEST_PATIENTLY, &client, NULL));
  }
  int status = 0;
  waitpid(child, &status, 0);
  ck_assert(WIFEXITED(status));
  return WEXITSTATUS(status);
}

START_TEST(a_forked_child_connects_or_is_told_why_not) {
  SERVE(NULL);
  fp8d_client *client = connect_plainly();
  ck_assert_int_eq(status_in_child(), FP8D_UNSUPPORTED);
  ASSERT_OK(double_floats(client, 5, NULL));
  fp8d_close(client);
  ck_assert_int_eq(status_in_child(), FP8D_OK);
  test_daemon_stop(&served);
}
END_TEST

TEST_CASES(calls) {
  tcase_add_test(cases, the_conformance_cases_pass);
  tcase_add_loop_test(cases, calls_of_every_size, 0, 2);
  tcase_add_test(cases, a_stateless_call_may_pass_the_bytes_in_flight);
  tcase_add_test(cases, a_resident_tensor_streams_both_ways);
  tcase_add_loop_test(cases, a_long_list_of_scattered_tensors, 0, 2);
  tcase_add_loop_test(cases, a_proxy_does_not_divert_loopback, 0, 2);
  tcase_add_test(cases, a_bad_address_is_named);
  tcase_add_test(cases, a_forked_child_connects_or_is_told_why_not);
}
