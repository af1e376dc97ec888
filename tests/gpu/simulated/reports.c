/* The CLI's reports name the device that did the work, not the best one that the engine has. */
#include <jansson.h>

#include "tests/gpu/support.h"

static test_daemon server;
static test_process fp8;

static void expect_device(const char *start, bool also_cpu) {
  ck_assert_msg(fp8.status == 0, "%.1000s", fp8.err);
  json_t *report = json_loads(fp8.out, 0, NULL);
  const char *device = json_string_value(json_object_get(report, "device"));
  ck_assert_msg(device && strncmp(device, start, strlen(start)) == 0, "%s", device);
  ck_assert_msg((strstr(device, " and cpu (") != NULL) == also_cpu, "%s", device);
  json_decref(report);
}

static const struct {
  const char *route, *device;
  bool also_cpu;
} routes[] = {{"none", "cpu ("}, {"sum=1,scale=1", "cuda:0 ("}, {"sum=1", "cuda:0 (", true}};

/* Clipping sums in one batch and scales in another, so the route can part them. */
START_TEST(a_file_command_names_where_it_ran) {
  GPU_DAEMON(&server, "--device", "auto", "--route", routes[_i].route);
  ck_assert_int_eq(TEST_RUN(&fp8, "fp8", "sample", "x.npy"), 0);
  TEST_RUN(&fp8, "fp8", "scale", "x.npy", "y.npy", "--max-norm", "1", "--json", "--server",
           server.local);
  expect_device(routes[_i].device, routes[_i].also_cpu);
  test_daemon_stop(&server);
}
END_TEST

START_TEST(selftest_names_where_it_ran) {
  GPU_DAEMON(&server, "--device", "auto", "--route", _i ? "amax=1" : "none");
  TEST_RUN(&fp8, "fp8", "selftest", "--level", "quick", "--filter", "amax/f32", "--server",
           server.local);
  ck_assert_msg(fp8.status == 0, "%.1000s", fp8.err);
  ASSERT_CONTAINS(fp8.out, _i ? "Ran on cuda:0 (" : "Ran on cpu (");
  test_daemon_stop(&server);
}
END_TEST

TEST_CASES(reports) {
  tcase_add_loop_test(cases, a_file_command_names_where_it_ran, 0, sizeof routes / sizeof *routes);
  tcase_add_loop_test(cases, selftest_names_where_it_ran, 0, 2);
}
