/* What the daemon does with messages that the library would never send. */
#include "common.h"

static raw_link raw;

static void open_link(void) {
  SERVE("--max-message", "2M", "--max-tenant-in-flight", "64M");
  raw_open(&raw);
}

/* Whatever happened, nothing is held and others are served. */
static void close_link(void) {
  test_daemon_await_metric(&served, IN_FLIGHT, 0);
  raw_close(&raw);
  test_daemon_await_metric(&served, CONNECTIONS, 0);
  fp8d_client *client = connect_plainly();
  ASSERT_OK(double_floats(client, 5, NULL));
  fp8d_close(client);
  test_daemon_stop(&served);
}

static void assert_link_works(void) {
  raw_send_copy(&raw, 3, 0);
  raw_send_chunk(&raw, 'a', 1);
  raw_send_chunk(&raw, 'x', 0);
  raw_send_chunk(&raw, 'b', 2);
  const ProtobufCBinaryData data = raw_receive(&raw)->result->data;
  ck_assert_uint_eq(data.len, 3);
  ck_assert_mem_eq(data.data, "abb", 3);
}

static const struct {
  const char *bytes;
  fp8d_status status;
  const char *message;
} BAD_REQUESTS[] = {{"\xFF\xFF\xFF", FP8D_INVALID, "not a valid fp8d.v1.Request"},
                    {"", FP8D_INVALID, "exactly one"},
                    {"\x12\x7F short", FP8D_INVALID, "not a valid"},
                    {"\x78\x01", FP8D_UNSUPPORTED, "field 15"},
                    {"\x22\x02\x10\x01", FP8D_UNSUPPORTED, "regions"},
                    {"\x0A\x04\x0A\x02\x08\x63", FP8D_UNSUPPORTED, "kind 99"}};

START_TEST(a_bad_request_leaves_the_link_usable) {
  for (size_t i = 0; i < sizeof BAD_REQUESTS / sizeof *BAD_REQUESTS; i++) {
    raw_send(&raw, BAD_REQUESTS[i].bytes, strlen(BAD_REQUESTS[i].bytes));
    ASSERT_FAILS(raw_result(&raw), BAD_REQUESTS[i].status, BAD_REQUESTS[i].message);
    assert_link_works();
  }
}
END_TEST

START_TEST(a_stray_chunk_ends_the_link) {
  raw_send_chunk(&raw, 'a', 1);
  ASSERT_FAILS(raw_end(&raw), FP8D_INVALID, "more bytes than");
  ck_assert_int_eq(test_error.outcome, FP8D_NOT_RUN);
}
END_TEST

START_TEST(the_wrong_number_of_bytes_ends_the_link) {
  raw_send_copy(&raw, 10, 0);
  raw_send_chunk(&raw, 'a', _i ? 11 : 9);
  if (!_i) raw_send_copy(&raw, 10, 0);
  ASSERT_FAILS(raw_result(&raw), FP8D_INVALID, "`streamed` announced");
  ASSERT_FAILS(raw_end(&raw), FP8D_INVALID, "`streamed` announced");
}
END_TEST

START_TEST(a_refusal_comes_before_the_chunks) {
  raw_send_copy(&raw, 10, 100 << 20);
  ASSERT_FAILS(raw_result(&raw), FP8D_LIMIT, "--max-tenant-in-flight");
  raw_send_chunk(&raw, 'a', 10);
  assert_link_works();
}
END_TEST

START_TEST(cancel_stops_a_batch_that_waits_for_chunks) {
  raw_send_copy(&raw, 10, 0);
  raw_send(&raw, "\x1A", 2);
  ASSERT_FAILS(raw_result(&raw), FP8D_CANCELLED, "cancelled");
  ck_assert_int_eq(test_error.outcome, FP8D_NOT_RUN);
  raw_send_chunk(&raw, 'a', 10);
  assert_link_works();
}
END_TEST

START_TEST(a_message_past_the_limit_is_refused) {
  raw_send_copy(&raw, 3 << 20, 0);
  raw_send_chunk(&raw, 'a', 3 << 20);
  ASSERT_FAILS(raw_end(&raw), FP8D_LIMIT, "2097152");
}
END_TEST

START_TEST(many_batches_are_answered_in_order) {
  for (char i = 1; i <= 100; i++) {
    raw_send_copy(&raw, i, 0);
    raw_send_chunk(&raw, i, i);
  }
  for (int i = 1; i <= 100; i++) ck_assert_int_eq(raw_receive(&raw)->result->data.data[i - 1], i);
}
END_TEST

START_TEST(reused_memory_comes_back_zeroed) {
  enum { SIZE = 400000 };
  raw_send_copy(&raw, SIZE, 0);
  raw_send_chunk(&raw, 's', SIZE);
  ck_assert_uint_eq(raw_receive(&raw)->result->streamed, SIZE);
  ck_assert_int_eq(raw_receive(&raw)->chunk.data[SIZE - 1], 's');
  test_daemon_await_metric(&served, IN_FLIGHT, 0);
  raw_send_copy(&raw, 1, 2 * SIZE);
  raw_send_chunk(&raw, 't', 1);
  ASSERT_OK(raw_result(&raw));
  const ProtobufCBinaryData bytes = raw_receive(&raw)->chunk;
  ck_assert_uint_eq(bytes.len, 2 * SIZE + 1);
  ck_assert_ptr_null(memchr(bytes.data, 's', bytes.len));
}
END_TEST

START_TEST(the_unary_methods_answer) {
  static const struct {
    const char *method, *request;
    grpc_status_code code;
    const char *answer;
  } CALLS[] = {{"/fp8d.v1.Fp8/Ping", "", GRPC_STATUS_OK, ""},
               {"/fp8d.v1.Fp8/Run", "\x0A\x02\x08\x40", GRPC_STATUS_OK, "\"version\""},
               {"/fp8d.v1.Fp8/Run", "\x18\x01", GRPC_STATUS_OK, "use Link"},
               {"/fp8d.v1.Fp8/Walk", "", GRPC_STATUS_UNIMPLEMENTED, ""},
               {"/grpc.health.v1.Health/Check", "", GRPC_STATUS_OK, "\x08\x01"},
               {"/grpc.health.v1.Health/Check", "\n\013fp8d.v1.Fp8", GRPC_STATUS_OK, "\x08\x01"},
               {"/grpc.health.v1.Health/Check", "\n\001x", GRPC_STATUS_NOT_FOUND, ""},
               {"/grpc.health.v1.Health/Check", "\xFF", GRPC_STATUS_INVALID_ARGUMENT, ""},
               {"/grpc.reflection.v1.ServerReflection/ServerReflectionInfo", "\x3A\x01*",
                GRPC_STATUS_OK, "fp8d.v1.Fp8"},
               {"/grpc.reflection.v1alpha.ServerReflection/ServerReflectionInfo",
                "\"\015fp8d.v1.Batch", GRPC_STATUS_OK, "fp8d.proto"},
               {"/grpc.reflection.v1.ServerReflection/ServerReflectionInfo", "\"\015fp8d.v1.Botch",
                GRPC_STATUS_OK, "no such"}};
  for (size_t i = 0; i < sizeof CALLS / sizeof *CALLS; i++) {
    char response[256];
    const char *request = CALLS[i].request;
    ck_assert_int_eq(unary_call(served.grpc, CALLS[i].method, request, strlen(request), response),
                     CALLS[i].code);
    ASSERT_CONTAINS(response, CALLS[i].answer);
  }
}
END_TEST

TEST_CASES(messages) {
  tcase_add_checked_fixture(cases, open_link, close_link);
  tcase_add_test(cases, a_bad_request_leaves_the_link_usable);
  tcase_add_test(cases, a_stray_chunk_ends_the_link);
  tcase_add_loop_test(cases, the_wrong_number_of_bytes_ends_the_link, 0, 2);
  tcase_add_test(cases, a_refusal_comes_before_the_chunks);
  tcase_add_test(cases, cancel_stops_a_batch_that_waits_for_chunks);
  tcase_add_test(cases, a_message_past_the_limit_is_refused);
  tcase_add_test(cases, many_batches_are_answered_in_order);
  tcase_add_test(cases, reused_memory_comes_back_zeroed);
  tcase_add_test(cases, the_unary_methods_answer);
}
