/* What the daemon takes from its machine: memory, descriptors, and who may write its files. */
#include "server/host.h"

#include <poll.h>
#include <stdlib.h>
#include <sys/resource.h>
#include <sys/stat.h>
#include <unistd.h>

#include "work.h"

static void write_text(const char *path, const char *text) {
  char *folder = strdup(path);
  for (char *slash = folder; (slash = strchr(slash + 1, '/')); *slash = '/') {
    *slash = 0;
    mkdir(folder, 0700);
  }
  free(folder);
  test_write_file(path, text, strlen(text));
}

START_TEST(memory_is_the_lowest_limit_of_the_cgroup_and_those_above_it) {
  ck_assert_int_eq(server_host_memory("."), sysconf(_SC_PHYS_PAGES) * sysconf(_SC_PAGESIZE));
  write_text("proc/self/cgroup", "5:cpu,memory:/old/job\n0::/slice/unit\n");
  write_text("sys/fs/cgroup/slice/unit/memory.max", "max\n");
  write_text("sys/fs/cgroup/other/memory.max", "1\n");
  static const char *const files[] = {"memory.max",
                                      "slice/memory.max",
                                      "slice/unit/memory.high",
                                      "slice/unit/memory.max",
                                      "memory/memory.limit_in_bytes",
                                      "memory/old/job/memory.limit_in_bytes"};
  for (int i = 0; i < (int)(sizeof files / sizeof *files); i++) {
    char path[128], limit[16];
    snprintf(path, sizeof path, "sys/fs/cgroup/%s", files[i]);
    snprintf(limit, sizeof limit, "%d\n", 9000 - i);
    write_text(path, limit);
    ck_assert_int_eq(server_host_memory("."), 9000 - i);
  }
}
END_TEST

/* Creates tensors of 1 MiB until one is refused, and returns their number. */
static int fill(fp8d_client *client, char letter) {
  int count = 0;
  for (char name[16];; count++) {
    snprintf(name, sizeof name, "%c%d", letter, count);
    if (on_resident(client, FP8D_OP(FP8D_OP_CREATE), FP8_OUT, name, 1 << 20) != FP8D_OK) break;
  }
  ASSERT_CONTAINS(test_error.message, "(--max-memory)");
  return count;
}

START_TEST(tenants_share_one_budget_and_a_full_daemon_still_serves) {
  START_SERVER("--max-memory", "70M", "--listen", "127.0.0.1:0", "--device", "cpu", "--state-dir",
               "state");
  fp8d_client *first = connect_server(), *second = NULL;
  ASSERT_OK(fp8d_connect(server.grpc, TEST_PATIENTLY, &second, &test_error));
  ck_assert_int_eq(fill(first, 'a'), 59);
  ck_assert_int_eq(fill(second, 'a'), 2);
  assert_serves(first);
  assert_serves(second);
  /* What the larger one frees goes to the smaller. */
  for (char name[] = "a10"; name[2] <= '9'; name[2]++)
    ASSERT_OK(on_resident(first, FP8D_OP(FP8D_OP_FREE), FP8_X, name, 0));
  ck_assert_int_eq(fill(second, 'b'), 10);
  ck_assert_int_eq(fill(first, 'b'), 0);
  fp8d_close(first);
  fp8d_close(second);
  test_daemon_stop(&server);

  START_SERVER("--max-memory", "70M", "--device", "cpu", "--state-dir", "state");
  ck_assert_double_eq(test_daemon_metric(&server, "fp8d_resident_bytes"), 61 << 20);
  test_daemon_stop(&server);
}
END_TEST

static void start_with_descriptors(test_process *process, const char *count) {
  TEST_START(process, "/bin/sh", "-c", "ulimit -n $1 && exec \"$0\" --listen 127.0.0.1:0",
             test_program("fp8d"), count);
}

START_TEST(connections_are_fitted_to_the_descriptors) {
  static test_process process;
  start_with_descriptors(&process, "100");
  ck_assert_int_eq(test_finish(&process), 1);
  ASSERT_CONTAINS(process.err, "may open 100 files");
  start_with_descriptors(&server.process, "1024");
  test_await_output(&server.process, "is ready");
  test_daemon_stop(&server);
  ASSERT_CONTAINS(server.process.err, "--max-connections is 370,");
}
END_TEST

START_TEST(a_state_directory_that_others_can_write_is_refused) {
  static test_process process;
  ck_assert_int_eq(mkdir("state", 0700) | chmod("state", _i ? 0770 : 01707), 0);
  ck_assert_int_eq(TEST_RUN(&process, "fp8d", "--state-dir", "state"), 1);
  ASSERT_CONTAINS(process.err, "chmod go-w");
}
END_TEST

START_TEST(idle_connections_keep_no_probe_out) {
  enum { COUNT = 300 };
  START_SERVER(NULL);
  struct pollfd idle[COUNT];
  for (int i = 0; i < COUNT; i++)
    idle[i] = (struct pollfd){test_connect_tcp(server.metrics), POLLRDHUP};
  char *answer = test_daemon_get(&server, "/healthz");
  ASSERT_CONTAINS(answer, " 200 ");
  free(answer);
  /* It has not waited for them to time out: the newest are still there. */
  ck_assert_int_eq(poll(&idle[0], 1, 0), 1);
  ck_assert_int_eq(poll(&idle[COUNT - 50], 1, 0), 0);
  for (int i = 0; i < COUNT; i++) close(idle[i].fd);
  test_daemon_stop(&server);
}
END_TEST

TEST_CASES(host) {
  tcase_add_test(cases, memory_is_the_lowest_limit_of_the_cgroup_and_those_above_it);
  tcase_add_test(cases, tenants_share_one_budget_and_a_full_daemon_still_serves);
  tcase_add_test(cases, connections_are_fitted_to_the_descriptors);
  tcase_add_loop_test(cases, a_state_directory_that_others_can_write_is_refused, 0, 2);
  tcase_add_test(cases, idle_connections_keep_no_probe_out);
}
