/* The conformance cases through a daemon's socket. */
#include "tests/support/client_target.h"
#include "tests/support/daemon.h"
#include "tests/support/test.h"

START_TEST(cases_pass_with_staged_and_with_shared_memory) {
  static test_daemon daemon;
  TEST_DAEMON(&daemon, NULL);
  fp8d_client *client;
  ASSERT_OK(fp8d_connect("local", NULL, &client, &test_error));
  const conf_target target = test_client_target(client, _i);
  const conf_options options = {.seed = (uint64_t)_i,
                                .level = test_full() ? CONF_LEVEL_STANDARD : CONF_LEVEL_QUICK};
  ASSERT_OK(conf_check(&target, &options, &test_error));
  fp8d_close(client);
  test_daemon_stop(&daemon);
}
END_TEST

TEST_CASES(conformance) {
  tcase_add_loop_test(cases, cases_pass_with_staged_and_with_shared_memory, 0, 2);
}
