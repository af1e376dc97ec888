/* The pool of buffers, in an embedded client and in one of a local daemon. */
#include <errno.h>
#include <pthread.h>
#include <signal.h>
#include <stdlib.h>
#include <sys/mman.h>
#include <sys/syscall.h>
#include <sys/wait.h>
#include <unistd.h>

#include "core/tensor.h"
#include "work.h"

enum { EMBEDDED, LOCAL, KINDS };
enum { SIZE = 4 << 20 };

static fp8d_client *connect_kind(int kind) {
  fp8d_client *client;
  if (kind == LOCAL) {
    START_SERVER(NULL);
    return connect_server();
  }
  const fp8d_connect_options options = {.size = sizeof options, .threads = 1, .device = "cpu"};
  ASSERT_OK(fp8d_connect("embedded", &options, &client, &test_error));
  return client;
}

static void close_kind(fp8d_client *client, int kind) {
  fp8d_close(client);
  if (kind == LOCAL) test_daemon_stop(&server);
}

static fp8d_buffer *take(fp8d_client *client, size_t bytes) {
  fp8d_buffer *buffer;
  ASSERT_OK(fp8d_buffer_take(client, bytes, NULL, &buffer, &test_error));
  return buffer;
}

/* Has the engine write `byte` all over the buffer's first SIZE bytes. */
static char *fill(fp8d_client *client, fp8d_buffer *buffer, int byte) {
  char *source = memset(malloc(SIZE), byte, SIZE);
  ASSERT_OK(copy_bytes(client, fp8d_buffer_data(buffer), source, SIZE));
  free(source);
  return fp8d_buffer_data(buffer);
}

static bool holds(const char *data, int byte) {
  return *data == (char)byte && memcmp(data, data + 1, SIZE - 1) == 0;
}

static bool is_mapped(void *data) { return msync(data, 1, MS_ASYNC) == 0 || errno != ENOMEM; }

START_TEST(a_released_buffer_serves_the_next_of_about_its_size) {
  fp8d_client *client = connect_kind(_i);
  fp8d_buffer *first = take(client, SIZE);
  fp8d_buffer *second = take(client, SIZE);
  const char *data = fill(client, first, 1);
  ck_assert(holds(fill(client, second, 2), 2) && holds(data, 1));
  if (_i == LOCAL) /* the third is for staging */
    ck_assert_double_eq(test_daemon_metric(&server, "fp8d_regions"), 3);
  fp8d_buffer_release(first);
  fp8d_buffer *small = take(client, SIZE / 4);
  fp8d_buffer *large = take(client, SIZE + 1);
  fp8d_buffer *again = take(client, SIZE - 1000);
  ck_assert(fp8d_buffer_data(small) != data && fp8d_buffer_data(large) != data);
  ck_assert(fp8d_buffer_data(again) == data && holds(data, 1));
  fp8d_buffer *const all[] = {second, small, large, again, NULL};
  for (size_t i = 0; i < sizeof all / sizeof(fp8d_buffer *); i++) fp8d_buffer_release(all[i]);
  close_kind(client, _i);
}
END_TEST

START_TEST(idle_buffers_go_back_with_no_further_call) {
  fp8d_client *client = connect_kind(_i);
  fp8d_buffer *buffer = take(client, SIZE);
  void *data = fp8d_buffer_data(buffer);
  fp8d_buffer_release(buffer);
  while (is_mapped(data)) usleep(10000);
  if (_i == LOCAL) ck_assert_double_eq(test_daemon_metric(&server, "fp8d_shared_bytes"), 0);
  close_kind(client, _i);
}
END_TEST

/* Untouched pages cost nothing. */
START_TEST(no_more_than_a_gibibyte_stays_idle) {
  enum { COUNT = 6, KEPT = 4 };
  fp8d_client *client = connect_kind(EMBEDDED);
  fp8d_buffer *buffers[COUNT];
  void *data[COUNT];
  for (int i = 0; i < COUNT; i++) data[i] = fp8d_buffer_data(buffers[i] = take(client, 256 << 20));
  for (int i = 0; i < COUNT; i++) fp8d_buffer_release(buffers[i]);
  for (int i = 0; i < COUNT - KEPT; i++) ck_assert(!is_mapped(data[i]));
  fp8d_close(client);
  for (int i = 0; i < COUNT; i++) ck_assert(!is_mapped(data[i]));
}
END_TEST

START_TEST(a_buffer_outlasts_its_client) {
  fp8d_client *client = connect_kind(_i);
  fp8d_buffer *buffer = take(client, SIZE);
  char *data = fill(client, buffer, 7);
  close_kind(client, _i);
  ck_assert(holds(data, 7));
  fp8d_buffer_release(buffer);
  ck_assert(!is_mapped(data));
}
END_TEST

START_TEST(parent_and_child_do_not_see_each_other_s_writes) {
  fp8d_client *client = connect_kind(_i);
  fp8d_buffer *kept = take(client, SIZE);
  fp8d_buffer *reused = take(client, SIZE);
  char *kept_data = fill(client, kept, 1);
  const char *reused_data = fill(client, reused, 2);
  int gate[2];
  ck_assert_int_eq(pipe(gate), 0);
  const pid_t child = fork();
  if (child == 0) {
    char go;
    const bool is_intact = read(gate[0], &go, 1) == 1 && holds(reused_data, 2);
    memset(kept_data, 9, SIZE);
    fp8d_buffer_release(kept);
    _exit(!is_intact);
  }
  fp8d_buffer_release(reused);
  reused = take(client, SIZE);
  ck_assert_ptr_eq(fill(client, reused, 3), reused_data);
  ck_assert_int_eq(write(gate[1], "", 1), 1);
  int status;
  ck_assert(waitpid(child, &status, 0) == child && status == 0);
  ck_assert(holds(kept_data, 1) && holds(reused_data, 3));
  fp8d_buffer_release(kept);
  fp8d_buffer_release(reused);
  close_kind(client, _i);
}
END_TEST

START_TEST(a_daemon_at_its_limit_still_fills_a_buffer) {
  START_SERVER("--max-tenant-shared", "16M");
  fp8d_client *client = connect_server();
  fp8d_buffer *buffer = take(client, 32 << 20);
  ck_assert_double_eq(test_daemon_metric(&server, "fp8d_regions"), 0);
  ck_assert(holds(fill(client, buffer, 5), 5));
  fp8d_buffer_release(buffer);
  close_kind(client, LOCAL);
}
END_TEST

START_TEST(buffers_leave_a_tenant_room_for_its_calls) {
  enum { COUNT = 20 };
  START_SERVER(_i ? "--max-tenant-shared" : "--max-tenant-regions", _i ? "64M" : "16");
  fp8d_client *client = connect_server();
  fp8d_buffer *buffers[COUNT];
  for (int i = 0; i < COUNT; i++) buffers[i] = take(client, SIZE);
  ck_assert_double_eq(test_daemon_metric(&server, "fp8d_regions"), 4);
  for (int i = 0; i < COUNT; i++) ck_assert(holds(fill(client, buffers[i], i), i));
  for (int i = 0; i < COUNT; i++) fp8d_buffer_release(buffers[i]);
  /* These fit only without the idle buffers. */
  for (int i = 0; i < 12; i++) shared_bytes(client, SIZE);
  close_kind(client, LOCAL);
}
END_TEST

static void stall_server(void) {
  kill(server.process.pid, SIGSTOP);
  waitpid(server.process.pid, NULL, WUNTRACED);
}

START_TEST(a_stalled_daemon_holds_up_no_call_and_writes_no_buffer_late) {
  fp8d_client *client = connect_kind(LOCAL);
  fp8d_buffer *buffer = take(client, SIZE);
  char *data = fill(client, buffer, 1);
  const fp8d_tensor from = fp8_vector(FP8D_U8, SIZE, memset(shared_bytes(client, SIZE), 2, SIZE));
  const fp8d_tensor to = fp8_vector(FP8D_U8, SIZE, data);
  const fp8d_op copy = FP8D_OP(FP8D_OP_COPY, .x = {&from, 1}, .out = {&to, 1});
  const fp8d_call_options briefly = {sizeof briefly, .timeout_ms = 100};
  stall_server();
  ck_assert_int_eq(fp8d_run(client, &copy, 1, &briefly, NULL), FP8D_DEADLINE);
  kill(server.process.pid, SIGCONT);
  await_idle();
  ck_assert(holds(data, 1));
  ASSERT_OK(fp8d_run(client, &copy, 1, NULL, &test_error));
  ck_assert(holds(data, 2));
  fp8d_buffer_release(buffer);
  ck_assert(!is_mapped(data)); /* it is no longer shared, so it is not kept */

  stall_server();
  ck_assert_int_eq(fp8d_buffer_take(client, SIZE, &briefly, &buffer, NULL), FP8D_DEADLINE);
  kill(server.process.pid, SIGCONT);
  close_kind(client, LOCAL);
}
END_TEST

static void *take_and_release(void *client) {
  for (int round = 0; round < 20; round++) {
    fp8d_buffer *buffer = take(client, SIZE + (size_t)round % 3 * SIZE);
    const int byte = (int)syscall(SYS_gettid) + round;
    ck_assert(holds(fill(client, buffer, byte), byte));
    fp8d_buffer_release(buffer);
  }
  return NULL;
}

START_TEST(threads_never_get_one_buffer) {
  fp8d_client *client = connect_kind(_i);
  pthread_t threads[3];
  for (int i = 0; i < 3; i++)
    ck_assert_int_eq(pthread_create(&threads[i], NULL, take_and_release, client), 0);
  for (int i = 0; i < 3; i++) pthread_join(threads[i], NULL);
  close_kind(client, _i);
}
END_TEST

TEST_CASES(buffers) {
  tcase_add_loop_test(cases, a_released_buffer_serves_the_next_of_about_its_size, 0, KINDS);
  tcase_add_loop_test(cases, idle_buffers_go_back_with_no_further_call, 0, KINDS);
  tcase_add_test(cases, no_more_than_a_gibibyte_stays_idle);
  tcase_add_loop_test(cases, a_buffer_outlasts_its_client, 0, KINDS);
  tcase_add_loop_test(cases, parent_and_child_do_not_see_each_other_s_writes, 0, KINDS);
  tcase_add_test(cases, a_daemon_at_its_limit_still_fills_a_buffer);
  tcase_add_loop_test(cases, buffers_leave_a_tenant_room_for_its_calls, 0, 2);
  tcase_add_test(cases, a_stalled_daemon_holds_up_no_call_and_writes_no_buffer_late);
  tcase_add_loop_test(cases, threads_never_get_one_buffer, 0, KINDS);
}
