/* Limits, and peers that stall, stop or die. */
#include <arpa/inet.h>
#include <poll.h>
#include <signal.h>
#include <stdlib.h>
#include <sys/wait.h>
#include <unistd.h>

#include "common.h"
#include "proto/envelope.h"

static void freeze_daemon(void) {
  kill(served.process.pid, SIGSTOP);
  waitpid(served.process.pid, NULL, WUNTRACED);
}

static void await_bytes_in_flight(void) {
  while (test_daemon_metric(&served, IN_FLIGHT) < 1 << 20) usleep(1000);
}

START_TEST(a_client_reconnects_after_a_restart) {
  char address[32];
  test_reserve_port(address, sizeof address);
  TEST_DAEMON(&served, "--listen", address);
  fp8d_client *client = connect_plainly();
  ASSERT_OK(double_floats(client, 5, NULL));
  test_daemon_stop(&served);
  TEST_DAEMON(&served, "--listen", address);
  ASSERT_OK(double_floats(client, 5, NULL));
  test_daemon_kill(&served);
  ASSERT_FAILS(double_floats(client, 5, NULL), FP8D_UNAVAILABLE, "Connection refused");
  ASSERT_CONTAINS(test_error.message, address);
  ck_assert_int_eq(test_error.outcome, FP8D_NOT_RUN);
  TEST_DAEMON(&served, "--listen", address);
  ASSERT_OK(double_floats(client, 5, NULL));
  fp8d_close(client);
  test_daemon_stop(&served);
}
END_TEST

/* Asked while a call waits: acts on the tenth time, when the batch is long on its way. */
static int kill_later(void *asked) {
  if (++*(int *)asked == 10) kill(served.process.pid, SIGKILL);
  return 0;
}

static int cancel_later(void *asked) { return ++*(int *)asked >= 10; }

START_TEST(a_killed_daemon_leaves_the_outcome_unknown) {
  SERVE(NULL);
  fp8d_client *client = connect_plainly();
  freeze_daemon();
  const fp8d_call_options options = {sizeof options, .interrupted = kill_later, &(int){0}};
  ASSERT_FAILS(double_floats(client, 5, &options), FP8D_UNAVAILABLE, "lost the link");
  ck_assert_int_eq(test_error.outcome, FP8D_OUTCOME_UNKNOWN);
  fp8d_close(client);
  test_finish(&served.process);
}
END_TEST

START_TEST(a_frozen_daemon_cannot_hold_a_call) {
  SERVE(NULL);
  fp8d_client *client = connect_plainly();
  freeze_daemon();
  const fp8d_call_options deadline = {sizeof deadline, .timeout_ms = 100};
  const fp8d_call_options cancel = {sizeof cancel, .interrupted = cancel_later, &(int){0}};
  ck_assert_int_eq(double_floats(client, _i ? 4 << 20 : 5, _i ? &deadline : &cancel),
                   _i ? FP8D_DEADLINE : FP8D_CANCELLED);
  fp8d_client *other = NULL;
  const fp8d_connect_options hurried = {sizeof hurried, .timeout_ms = 50};
  ASSERT_FAILS(fp8d_connect(served.grpc, &hurried, &other, &test_error), FP8D_UNAVAILABLE,
               "no answer in 50 ms");
  kill(served.process.pid, SIGCONT);
  ASSERT_OK(double_floats(client, 5, NULL));
  fp8d_close(client);
  test_daemon_await_metric(&served, CONNECTIONS, 0);
  test_daemon_stop(&served);
}
END_TEST

/* Without its socket a stream still works, but waits out a frozen daemon for 20 s. */
START_TEST(each_stream_finds_its_own_socket) {
  SERVE(NULL);
  /* localhost is a list of addresses, of which the daemon listens on the second. */
  char by_name[sizeof served.grpc];
  snprintf(by_name, sizeof by_name, "localhost%s", strrchr(served.grpc, ':'));
  raw_link links[3];
  for (int i = 0; i < 3; i++) {
    if (i == 2) memcpy(served.grpc, by_name, sizeof by_name);
    raw_open(&links[i]);
    ck_assert(rpc_socket_is_connected(links[i].stream.socket));
  }
  rpc_socket_break(links[1].stream.socket);
  ck_assert_int_eq(raw_end(&links[1]), FP8D_UNAVAILABLE);
  for (int i = 0; i < 3; i++) ck_assert(client_stream_is_usable(&links[i].stream) == (i != 1));
  for (int i = 0; i < 3; i++) raw_close(&links[i]);
  test_daemon_stop(&served);
}
END_TEST

START_TEST(a_refused_upload_changes_nothing) {
  enum { COUNT = 8 << 20 };
  float *values = calloc(COUNT, sizeof *values);
  SERVE("--max-tenant-in-flight", "8M");
  fp8d_client *client = connect_plainly();
  ASSERT_FAILS(on_resident(client, FP8D_OP_WRITE, values, COUNT), FP8D_LIMIT, "in-flight");
  ck_assert_int_eq(test_error.outcome, FP8D_NOT_RUN);
  free(values);
  ASSERT_OK(double_floats(client, 5, NULL));
  fp8d_close(client);
  test_daemon_stop(&served);
}
END_TEST

/* The client is silent, trickles, or never reads its answer. */
START_TEST(a_slow_client_cannot_hold_memory) {
  SERVE("--max-stall-ms", "1000");
  raw_link raw;
  /* The limit holds for the handshake too, which a busy machine can miss. */
  for (int tries = 0; raw_try_open(&raw) != FP8D_OK; tries++) {
    ck_assert_msg(tries < 10, "%s", test_error.message);
    raw_close(&raw);
  }
  raw_send_copy(&raw, _i == 2 ? 1 : 8 << 20, _i == 2 ? 200 << 20 : 0);
  raw_send_chunk(&raw, 'a', 1);
  while (_i == 1 && raw.stream.running) {
    raw_send_chunk(&raw, 'a', 1);
    client_stream_wait(&raw.stream, 20);
  }
  if (_i < 2) ASSERT_FAILS(raw_end(&raw), FP8D_LIMIT, "--max-stall-ms");
  test_daemon_await_metric(&served, CONNECTIONS, 0);
  test_daemon_await_metric(&served, IN_FLIGHT, 0);
  raw_close(&raw);
  test_daemon_stop(&served);
  ASSERT_CONTAINS(served.process.err, "--max-stall-ms");
}
END_TEST

START_TEST(a_vanished_client_leaks_nothing) {
  SERVE(NULL);
  raw_link raw;
  raw_open(&raw);
  raw_send_copy(&raw, _i ? 1 : 8 << 20, _i ? 200 << 20 : 0);
  raw_send_chunk(&raw, 'a', 1);
  await_bytes_in_flight();
  raw_close(&raw);
  test_daemon_await_metric(&served, IN_FLIGHT, 0);
  test_daemon_await_metric(&served, CONNECTIONS, 0);
  test_daemon_stop(&served);
}
END_TEST

START_TEST(a_stopping_daemon_finishes_what_it_admitted) {
  SERVE(NULL);
  raw_link busy, idle;
  raw_open(&busy);
  raw_open(&idle);
  raw_send_copy(&busy, 1 << 20, 0);
  raw_send_chunk(&busy, 'a', 1);
  await_bytes_in_flight();
  kill(served.process.pid, SIGTERM);
  ASSERT_FAILS(raw_end(&idle), FP8D_UNAVAILABLE, "stopping");
  ck_assert_int_eq(test_error.outcome, FP8D_NOT_RUN);
  raw_send_chunk(&busy, 'a', (1 << 20) - 1);
  ASSERT_OK(raw_result(&busy));
  ck_assert_uint_eq(raw_receive(&busy)->chunk.len, 1 << 20);
  ASSERT_FAILS(raw_end(&busy), FP8D_UNAVAILABLE, "stopping");
  ck_assert_int_eq(test_finish(&served.process), 0);
  raw_close(&busy);
  raw_close(&idle);
}
END_TEST

START_TEST(chunks_of_a_batch_that_was_refused_unread_are_passed_over) {
  SERVE("--max-tenant-in-flight", "64K");
  static uint8_t data[100000];
  static uint8_t message[sizeof data + 64];
  Fp8d__V1__Batch batch = FP8D__V1__BATCH__INIT;
  batch.data = (ProtobufCBinaryData){sizeof data, data};
  batch.streamed = 10;
  const Fp8d__V1__Request request = proto_batch_request(&batch);
  raw_link raw;
  raw_open(&raw);
  raw_send(&raw, message, fp8d__v1__request__pack(&request, message));
  raw_send_chunk(&raw, 'a', 10);
  ASSERT_FAILS(raw_result(&raw), FP8D_LIMIT, "--max-tenant-in-flight");
  raw_send_copy(&raw, 10, 0);
  raw_send_chunk(&raw, 'b', 10);
  ASSERT_OK(raw_result(&raw));
  raw_close(&raw);
  test_daemon_stop(&served);
}
END_TEST

START_TEST(links_are_limited) {
  SERVE("--max-connections", "1");
  fp8d_client *client = connect_plainly();
  fp8d_client *other = NULL;
  ASSERT_FAILS(fp8d_connect(served.grpc, NULL, &other, &test_error), FP8D_LIMIT,
               "--max-connections");
  ck_assert(
      test_daemon_metric(&served, "fp8d_requests_total{transport=\"grpc\",status=\"limit\"}") == 1);
  fp8d_close(client);
  test_daemon_await_metric(&served, CONNECTIONS, 0);
  fp8d_close(connect_plainly());
  test_daemon_stop(&served);
}
END_TEST

START_TEST(silent_sockets_are_limited_and_keep_no_tenant_out) {
  enum { COUNT = 150, ALLOWED = 1 + 64 };
  SERVE("--max-connections", "1", "--max-stall-ms", "600000");
  const int before = test_daemon_descriptors(&served);
  fp8d_client *earlier = connect_plainly();
  struct pollfd sockets[COUNT];
  for (int i = 0; i < COUNT; i++)
    sockets[i] = (struct pollfd){test_connect_tcp(served.grpc), POLLRDHUP};
  ck_assert_int_eq(poll(&sockets[COUNT - ALLOWED], 1, TEST_PATIENCE_MS), 1);
  test_daemon_await_descriptors(&served, before + ALLOWED);
  ck_assert_double_eq(test_daemon_metric(&served, CONNECTIONS), 1);
  fp8d_close(earlier);
  test_daemon_await_metric(&served, CONNECTIONS, 0);
  fp8d_client *later = connect_plainly();
  ASSERT_OK(double_floats(later, 5, NULL));
  fp8d_close(later);
  for (int i = 0; i < COUNT; i++) close(sockets[i].fd);
  test_daemon_await_descriptors(&served, before);
  fp8d_close(connect_plainly());
  test_daemon_stop(&served);
}
END_TEST

START_TEST(a_taken_port_fails_clearly) {
  SERVE(NULL);
  static test_process second;
  ck_assert_int_eq(TEST_RUN(&second, "fp8d", "--socket", "other", "--listen", served.grpc), 1);
  ASSERT_CONTAINS(second.err, served.grpc);
  ASSERT_CONTAINS(second.err, "Address already in use");
  test_daemon_stop(&served);
}
END_TEST

TEST_CASES(faults) {
  tcase_add_test(cases, a_client_reconnects_after_a_restart);
  tcase_add_test(cases, a_killed_daemon_leaves_the_outcome_unknown);
  tcase_add_loop_test(cases, a_frozen_daemon_cannot_hold_a_call, 0, 2);
  tcase_add_test(cases, each_stream_finds_its_own_socket);
  tcase_add_test(cases, a_refused_upload_changes_nothing);
  tcase_add_loop_test(cases, a_slow_client_cannot_hold_memory, 0, 3);
  tcase_add_loop_test(cases, a_vanished_client_leaks_nothing, 0, 2);
  tcase_add_test(cases, a_stopping_daemon_finishes_what_it_admitted);
  tcase_add_test(cases, chunks_of_a_batch_that_was_refused_unread_are_passed_over);
  tcase_add_test(cases, links_are_limited);
  tcase_add_test(cases, silent_sockets_are_limited_and_keep_no_tenant_out);
  tcase_add_test(cases, a_taken_port_fails_clearly);
}
