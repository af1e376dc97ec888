/* Users of one daemon. Root can act as others, whose identity a connection keeps. */
#include <grp.h>
#include <stdlib.h>
#include <sys/socket.h>
#include <sys/stat.h>
#include <sys/un.h>
#include <unistd.h>

#include "work.h"

enum { ALICE = 61001, BOB = 61002, TEAM = 61000, OTHERS = 61009 };

/* By a relative path, since the folders above the test's are root's alone. */
static fp8d_status connect_as(uid_t user, gid_t group, fp8d_client **client) {
  ck_assert(chmod(".", 0755) == 0 && setgroups(0, NULL) == 0);
  ck_assert(setegid(group) == 0 && seteuid(user) == 0);
  const fp8d_status status = fp8d_connect("unix:fp8d.sock", NULL, client, &test_error);
  ck_assert(seteuid(0) == 0 && setegid(0) == 0);
  return status;
}

START_TEST(only_the_owner_gets_in_by_default) {
  START_SERVER(NULL);
  fp8d_client *client;
  ASSERT_FAILS(connect_as(ALICE, TEAM, &client), FP8D_DENIED, "permission denied");
  ck_assert_int_eq(chmod("fp8d.sock", 0666), 0);
  ASSERT_FAILS(connect_as(ALICE, TEAM, &client), FP8D_DENIED, "only its owner");
  test_daemon_stop(&server);
  ASSERT_CONTAINS(server.process.err, "\"connection_refused\",\"tenant\":\"uid:61001\"");
}
END_TEST

START_TEST(each_user_of_the_group_is_a_tenant) {
  START_SERVER("--socket-group", "61000", "--max-tenant-connections", "2", "--max-resident", "1M");
  fp8d_client *alice;
  fp8d_client *alice_again;
  fp8d_client *bob;
  ASSERT_FAILS(connect_as(BOB, OTHERS, &bob), FP8D_DENIED, "permission denied");
  ASSERT_OK(connect_as(ALICE, TEAM, &alice));
  ASSERT_OK(connect_as(ALICE, TEAM, &alice_again));
  ASSERT_FAILS(connect_as(ALICE, TEAM, &bob), FP8D_LIMIT, "--max-tenant-connections");
  ASSERT_OK(connect_as(BOB, TEAM, &bob));

  enum { SIZE = 900000 };
  static char secret[SIZE];
  static char seen[SIZE];
  const fp8d_tensor input = fp8_vector(FP8D_U8, SIZE, memset(secret, 's', SIZE));
  const fp8d_tensor output = fp8_vector(FP8D_U8, SIZE, seen);
  const fp8d_op read = FP8D_OP(FP8D_OP_READ, .out = {&output, 1});
  ASSERT_OK(on_resident(alice, FP8D_OP(FP8D_OP_CREATE), FP8_OUT, "w", SIZE));
  ASSERT_OK(on_resident(alice, FP8D_OP(FP8D_OP_WRITE, .x = {&input, 1}), FP8_OUT, "w", 0));
  ASSERT_FAILS(on_resident(bob, read, FP8_X, "w", 0), FP8D_NOT_FOUND, "w");
  ASSERT_FAILS(on_resident(bob, FP8D_OP(FP8D_OP_FREE), FP8_X, "w", 0), FP8D_NOT_FOUND, "w");
  ASSERT_OK(on_resident(alice_again, read, FP8_X, "w", 0));
  ck_assert_mem_eq(seen, secret, SIZE);

  ASSERT_OK(on_resident(alice, FP8D_OP(FP8D_OP_FREE), FP8_X, "w", 0));
  ASSERT_OK(on_resident(bob, FP8D_OP(FP8D_OP_CREATE), FP8_OUT, "w", SIZE));
  ASSERT_OK(on_resident(bob, read, FP8_X, "w", 0));
  ck_assert_ptr_null(memchr(seen, 's', SIZE));
  char *report = status_report(bob);
  ASSERT_CONTAINS(report, "\"tenant\":\"uid:61002\"");
  ck_assert_ptr_null(strstr(report, "uid:61001"));
  free(report);
  fp8d_close(alice);
  fp8d_close(alice_again);
  fp8d_close(bob);
  test_daemon_stop(&server);
}
END_TEST

START_TEST(a_default_socket_in_anothers_hands_is_not_trusted) {
  ck_assert_int_eq(chown(".", BOB, TEAM), 0);
  static test_process process;
  ck_assert_int_eq(TEST_RUN(&process, "fp8d"), 1);
  ASSERT_CONTAINS(process.err, "is not this user's alone");

  const int listener = socket(AF_UNIX, SOCK_STREAM, 0);
  const struct sockaddr_un address = {AF_UNIX, "fp8d.sock"};
  ck_assert_int_eq(seteuid(BOB), 0);
  ck_assert_int_eq(bind(listener, (const struct sockaddr *)&address, sizeof address), 0);
  ck_assert(listen(listener, 1) == 0 && seteuid(0) == 0);
  fp8d_client *client;
  ASSERT_FAILS(fp8d_connect("local", NULL, &client, &test_error), FP8D_DENIED, "user 61002");
}
END_TEST

TEST_CASES(tenants) {
  if (geteuid() != 0 || seteuid(ALICE) != 0 || seteuid(0) != 0) {
    test_skip("tenants", "only root can connect as other users");
    return;
  }
  tcase_add_test(cases, only_the_owner_gets_in_by_default);
  tcase_add_test(cases, each_user_of_the_group_is_a_tenant);
  tcase_add_test(cases, a_default_socket_in_anothers_hands_is_not_trusted);
}
