/* Each limit refuses by its name, and frees its room again. */
#include <stdlib.h>

#include "raw.h"
#include "work.h"

static fp8d_status zero_list(fp8d_client *client, size_t count, int32_t rank) {
  static char byte[100000];
  fp8d_tensor *list = calloc(count, sizeof *list);
  for (size_t i = 0; i < count; i++)
    list[i] = (fp8d_tensor){FP8D_U8, rank, .shape = {1, 1, 1, 1, 1}, .data = byte + i};
  const fp8d_status status =
      fp8d_run(client, &FP8D_OP(FP8D_OP_ZERO, .x = {list, count}), 1, NULL, &test_error);
  free(list);
  return status;
}

static void finish(fp8d_client *client) {
  ck_assert_int_eq(test_error.outcome, FP8D_NOT_RUN);
  assert_serves(client);
  fp8d_close(client);
  await_idle();
  test_daemon_stop(&server);
}

START_TEST(a_batch_is_bounded) {
  START_SERVER("--max-message", "64K", "--max-tensors=100", "--max-rank", "3", "--max-name", "5");
  fp8d_client *client = connect_server();
  ASSERT_OK(zero_list(client, 100, 3));
  ASSERT_FAILS(zero_list(client, 101, 3), FP8D_LIMIT, "100 tensors in a batch (--max-tensors)");
  ASSERT_FAILS(zero_list(client, 1, 4), FP8D_LIMIT, "--max-rank");
  ASSERT_FAILS(zero_list(client, 100000, 3), FP8D_LIMIT,
               "65536 bytes in a message (--max-message)");
  ASSERT_OK(on_resident(client, FP8D_OP(FP8D_OP_CREATE), FP8_OUT, "12345", 1));
  ASSERT_FAILS(on_resident(client, FP8D_OP(FP8D_OP_CREATE), FP8_OUT, "123456", 1), FP8D_LIMIT,
               "--max-name");
  char *report = status_report(client);
  ASSERT_CONTAINS(report, "\"limits\":{\"message\":65536,\"tensors\":100,\"rank\":3,\"name\":5,");
  ASSERT_CONTAINS(report, "\"used\":{\"connections\":1,\"regions\":1,");
  free(report);
  finish(client);
}
END_TEST

START_TEST(the_engines_memory_is_bounded) {
  START_SERVER("--max-resident", "1M", "--max-scratch", "1M");
  fp8d_client *client = connect_server();
  ASSERT_OK(on_resident(client, FP8D_OP(FP8D_OP_CREATE), FP8_OUT, "a", 600000));
  ASSERT_FAILS(on_resident(client, FP8D_OP(FP8D_OP_CREATE), FP8_OUT, "b", 600000), FP8D_LIMIT,
               "resident");
  const fp8d_tensor temp = {FP8D_U8, 1, FP8D_TEMP, .shape = {2 << 20}};
  ASSERT_FAILS(fp8d_run(client, &FP8D_OP(FP8D_OP_ZERO, .x = {&temp, 1}), 1, NULL, &test_error),
               FP8D_LIMIT, "temporaries");
  finish(client);
}
END_TEST

/* These run for the daemon's limit and for the tenant's. */

START_TEST(connections_are_bounded) {
  const char *option = _i ? "--max-tenant-connections" : "--max-connections";
  START_SERVER(option, "2");
  fp8d_client *first = connect_server();
  fp8d_client *second = connect_server();
  fp8d_client *third;
  ASSERT_FAILS(fp8d_connect("local", NULL, &third, &test_error), FP8D_LIMIT, option);
  fp8d_close(second);
  test_daemon_await_metric(&server, "fp8d_connections", 1);
  assert_serves(NULL);
  finish(first);
}
END_TEST

START_TEST(regions_are_bounded) {
  const char *const options[] = {"--max-regions", "--max-tenant-regions", "--max-shared",
                                 "--max-tenant-shared"};
  START_SERVER(options[_i], _i < 2 ? "2" : "8M");
  fp8d_client *client = connect_server();
  void *data = shared_bytes(client, 4 << 20);
  shared_bytes(client, 4 << 20);
  void *refused;
  ASSERT_FAILS(fp8d_alloc(client, FP8D_HOST, 4 << 20, &refused, &test_error), FP8D_LIMIT,
               options[_i]);
  fp8d_free(client, data);
  finish(client);
}
END_TEST

START_TEST(bytes_in_flight_are_bounded) {
  const char *option = _i ? "--max-tenant-in-flight" : "--max-in-flight";
  START_SERVER(option, "1M");
  client_local_link *hog = raw_connect();
  client_local_link *raw = raw_connect();
  ASSERT_FAILS(raw_run(raw, raw_copy((int64_t)1 << 47), NULL), FP8D_LIMIT, option);
  ASSERT_OK(raw_run(raw, raw_copy(400000), NULL));
  raw_write(hog, "FP8\1\0\0\x08\0", PROTO_FRAME_HEADER);
  ASSERT_OK(raw_run(raw, raw_copy(400000), NULL)); /* announcing bytes is not holding them */
  static const char most[(1 << 19) - 1];
  raw_write(hog, most, sizeof most);
  test_daemon_await_metric(&server, "fp8d_in_flight_bytes", sizeof most);
  ASSERT_FAILS(raw_run(raw, raw_copy(400000), NULL), FP8D_LIMIT, option);
  raw_close(hog);
  test_daemon_await_metric(&server, "fp8d_in_flight_bytes", 0);
  ASSERT_OK(raw_run(raw, raw_copy(400000), NULL));
  /* 32 KiB of empty operations unpack to megabytes. */
  static uint8_t swelling[12 + (1 << 15)] = "FP8\1\4\x80\0\0\x0A\x80\x80\2";
  for (size_t at = 12; at < sizeof swelling; at += 2) swelling[at] = 0x0A;
  raw_write(raw, swelling, sizeof swelling);
  ASSERT_FAILS(raw_read(raw), FP8D_LIMIT, option);
  raw_close(raw);
  fp8d_client *client = connect_server();
  ASSERT_FAILS(zero_list(client, 50000, 1), FP8D_LIMIT, option);
  finish(client);
}
END_TEST

START_TEST(a_frame_that_outgrows_the_room_is_refused_and_passed_over) {
  START_SERVER("--max-in-flight", "1M");
  client_local_link *links[] = {raw_connect(), raw_connect()};
  static const char body[3 << 18];
  for (int i = 0; i < 2; i++) raw_write(links[i], "FP8\1\0\0\x0C\0.", PROTO_FRAME_HEADER + 1);
  test_daemon_await_metric(&server, "fp8d_in_flight_bytes", 2);
  raw_write(links[0], body, sizeof body - 2);
  test_daemon_await_metric(&server, "fp8d_in_flight_bytes", sizeof body);
  raw_write(links[1], body, sizeof body - 1);
  ASSERT_FAILS(raw_read(links[1]), FP8D_LIMIT, "--max-in-flight");
  ASSERT_OK(raw_run(links[1], raw_copy(100), NULL));
  for (int i = 0; i < 2; i++) raw_close(links[i]);
  finish(connect_server());
}
END_TEST

/* Each of these batches is small, and its plan is not. */
START_TEST(plans_count_as_bytes_in_flight) {
  enum { MANY = 4000, ELEMENTS = 1 << 20 };
  const char *option = _i ? "--max-tenant-in-flight" : "--max-in-flight";
  START_SERVER(option, "6M", "--device", "cpu");
  fp8d_client *client = connect_server();
#define ASSERT_NO_ROOM(call)                                                                       \
  ASSERT_FAILS(call, FP8D_LIMIT, option);                                                          \
  ASSERT_CONTAINS(test_error.message, "no room for the batch's plan")
  ASSERT_OK(zero_list(client, 5000, 1));
  ASSERT_NO_ROOM(zero_list(client, 15000, 1));

  const fp8d_tensor temp = {FP8D_U8, 1, FP8D_TEMP, .shape = {8 << 20}};
  ASSERT_NO_ROOM(fp8d_run(client, &FP8D_OP(FP8D_OP_ZERO, .x = {&temp, 1}), 1, NULL, &test_error));

  /* One scale for each element, which the plan fills with ones. */
  const fp8d_tensor scaled = {FP8D_E4M3FN, 1, FP8D_RESIDENT, .name = "w", .shape = {ELEMENTS}};
  const fp8d_op create = FP8D_OP(FP8D_OP_CREATE, .out = {&scaled, 1}, .tile = {1, 1});
  ASSERT_NO_ROOM(fp8d_run(client, &create, 1, NULL, &test_error));
  ASSERT_OK(on_resident(client, FP8D_OP(FP8D_OP_CREATE), FP8_OUT, "w", 1));

  char name[FP8D_MAX_NAME + 1] = "";
  memset(name, 'n', FP8D_MAX_NAME);
  ASSERT_OK(on_resident(client, FP8D_OP(FP8D_OP_CREATE), FP8_OUT, name, 1));
  static fp8d_tensor repeats[MANY];
  for (int i = 0; i < MANY; i++) repeats[i] = (fp8d_tensor){.place = FP8D_RESIDENT, .name = "w"};
  ASSERT_OK(
      fp8d_run(client, &FP8D_OP(FP8D_OP_DESCRIBE, .x = {repeats, MANY}), 1, NULL, &test_error));
  for (int i = 0; i < MANY / 4; i++) repeats[i].name = name;
  ASSERT_NO_ROOM(
      fp8d_run(client, &FP8D_OP(FP8D_OP_DESCRIBE, .x = {repeats, MANY}), 1, NULL, &test_error));
  finish(client);
}
END_TEST

START_TEST(inline_output_is_bounded) {
  START_SERVER(NULL);
  client_local_link *raw = raw_connect();
  ASSERT_FAILS(raw_run(raw, raw_copy(1 << 20), NULL), FP8D_LIMIT, "use a region");
  raw_close(raw);
  finish(NULL);
}
END_TEST

START_TEST(a_stalled_client_is_dropped_and_an_idle_one_is_not) {
  START_SERVER("--max-stall-ms", "50");
  fp8d_client *idle = connect_server();
  client_local_link *stalled[] = {raw_connect(), raw_connect(), raw_connect()};
  raw_write(stalled[0], "FP8", 3);
  raw_write(stalled[1], "FP8\1\0\0\0\1half", 12);
  uint8_t *frame;
  const size_t size = raw_frame(stalled[2], raw_copy(400000), &frame);
  while (raw_write(stalled[2], frame, size)) continue; /* and never reads */
  for (int i = 0; i < 3; i++) {
    raw_await_close(stalled[i]);
    raw_close(stalled[i]);
  }
  test_daemon_await_metric(&server, "fp8d_connections", 1);
  finish(idle);
  ASSERT_CONTAINS(server.process.err, "(--max-stall-ms)");
}
END_TEST

TEST_CASES(limits) {
  tcase_add_test(cases, a_batch_is_bounded);
  tcase_add_test(cases, the_engines_memory_is_bounded);
  tcase_add_loop_test(cases, connections_are_bounded, 0, 2);
  tcase_add_loop_test(cases, regions_are_bounded, 0, 4);
  tcase_add_loop_test(cases, bytes_in_flight_are_bounded, 0, 2);
  tcase_add_loop_test(cases, plans_count_as_bytes_in_flight, 0, 2);
  tcase_add_test(cases, a_frame_that_outgrows_the_room_is_refused_and_passed_over);
  tcase_add_test(cases, inline_output_is_bounded);
  tcase_add_test(cases, a_stalled_client_is_dropped_and_an_idle_one_is_not);
}
