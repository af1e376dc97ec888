/* Whatever comes over the socket, the daemon answers or hangs up, and goes on serving. */
#include <fcntl.h>
#include <stdlib.h>
#include <sys/mman.h>
#include <unistd.h>

#include "raw.h"
#include "work.h"

enum { PAGES = 64 << 10 };

static client_local_link *raw;

static void start(void) {
  START_SERVER(NULL);
  raw = raw_connect();
}

static void finish(void) {
  raw_close(raw);
  assert_serves(NULL);
  await_idle();
  test_daemon_stop(&server);
}

START_TEST(another_protocol_is_dropped) {
  raw_write(raw, "GET / HTTP/1.1\r\n\r\n", 18);
  raw_await_close(raw);
  ck_assert_int_eq(raw_read(raw), FP8D_UNAVAILABLE);
}
END_TEST

START_TEST(a_bad_message_leaves_the_link_usable) {
#define ANSWER(frame, status, part)                                                                \
  ck_assert(raw_write(raw, "FP8\1" frame, sizeof(frame) + 3));                                     \
  ASSERT_FAILS(raw_read(raw), status, part)
  ANSWER("\0\0\0\0", FP8D_INVALID, "empty");
  ANSWER("\2\0\0\0\xFF\xFF", FP8D_INVALID, "not a valid fp8d.v1.Request");
  ANSWER("\3\0\0\0\x12\1x", FP8D_INVALID, "chunk");
  ANSWER("\2\0\0\0\x78\1", FP8D_UNSUPPORTED, "field 15");
  Fp8d__V1__Batch *batch = raw_copy(4);
  batch->streamed = 4;
  ASSERT_FAILS(raw_run(raw, batch, NULL), FP8D_UNSUPPORTED, "no chunks");
  batch->streamed = 0;
  batch->data = (ProtobufCBinaryData){4, (uint8_t *)"abcd"};
  ProtobufCBinaryData output;
  ASSERT_OK(raw_run(raw, batch, &output));
  ck_assert(output.len == 4 && !memcmp(output.data, "abcd", 4));
}
END_TEST

START_TEST(mutated_frames_are_each_answered) {
  uint64_t seed = 5;
  const int fd = raw_memfd(PAGES, F_SEAL_SHRINK);
  ASSERT_OK(raw_add_region(raw, fd, 0, PAGES, NULL));
  int refused = 0;
  for (int round = 0; round < 2000; round++) {
    Fp8d__V1__Batch *batch = raw_copy(300);
    batch->region = round % 2;
    uint8_t *frame;
    const size_t size = raw_frame(raw, batch, &frame);
    /* Past the tag that makes it a batch, which a cancel would not answer. */
    for (int i = 0; i <= round % 3; i++)
      frame[PROTO_FRAME_HEADER + 2 + test_random(&seed) % (size - PROTO_FRAME_HEADER - 2)] =
          (uint8_t)test_random(&seed);
    ck_assert(raw_write(raw, frame, size));
    const fp8d_status status = raw_read(raw);
    ck_assert_int_ne(status, FP8D_UNAVAILABLE);
    refused += status != FP8D_OK;
  }
  ck_assert_int_gt(refused, 1000);
}
END_TEST

START_TEST(only_a_sealed_memfd_is_a_region) {
  int ends[2];
  ck_assert_int_eq(pipe(ends), 0);
  test_write_file("plain", "bytes", 5);
  const int unsealed[] = {raw_memfd(PAGES, 0), raw_memfd(PAGES, F_SEAL_GROW), ends[0],
                          open("plain", O_RDWR)};
  for (int i = 0; i < 4; i++)
    ASSERT_FAILS(raw_add_region(raw, unsealed[i], 0, 5, NULL), FP8D_INVALID, "F_SEAL_SHRINK");
  ASSERT_FAILS(raw_add_region(raw, -1, 0, 5, NULL), FP8D_INVALID, "no descriptor");
  ASSERT_FAILS(raw_add_region(raw, raw_memfd(PAGES, F_SEAL_SHRINK | F_SEAL_WRITE), 0, PAGES, NULL),
               FP8D_INVALID, "for writing");
  const int fd = raw_memfd(PAGES, F_SEAL_SHRINK);
  ASSERT_FAILS(raw_add_region(raw, fd, 0, 0, NULL), FP8D_INVALID, "empty");
  ASSERT_FAILS(raw_add_region(raw, fd, 1, 5, NULL), FP8D_INVALID, "page size");
  ASSERT_FAILS(raw_add_region(raw, fd, 0, PAGES + 1, NULL), FP8D_INVALID, "outside");
  ASSERT_FAILS(raw_add_region(raw, fd, PAGES, UINT64_MAX, NULL), FP8D_INVALID, "outside");
  ASSERT_FAILS(raw_add_region(raw, fd, -(uint64_t)PAGES, PAGES, NULL), FP8D_INVALID, "outside");
  const int huge = memfd_create("huge", MFD_HUGETLB | MFD_ALLOW_SEALING);
  if (huge >= 0 && fcntl(huge, F_ADD_SEALS, F_SEAL_SHRINK) == 0)
    ASSERT_FAILS(raw_add_region(raw, huge, 0, PAGES, NULL), FP8D_INVALID, "MFD_HUGETLB");
}
END_TEST

START_TEST(a_refused_region_leaves_no_descriptor_for_the_next) {
  Fp8d__V1__AddRegion addition = {PROTOBUF_C_MESSAGE_INIT(&fp8d__v1__add_region__descriptor), 0, 1};
  Fp8d__V1__Request request = {PROTOBUF_C_MESSAGE_INIT(&fp8d__v1__request__descriptor),
                               FP8D__V1__REQUEST__BODY_ADD_REGION, .add_region = &addition};
  ProtobufCMessageUnknownField field = {99, PROTOBUF_C_WIRE_TYPE_VARINT, 1, (uint8_t[]){1}};
  request.base.n_unknown_fields = 1;
  request.base.unknown_fields = &field;
  const Fp8d__V1__Result *result;
  ASSERT_FAILS(client_local_link_ask(raw, &request, raw_memfd(PAGES, F_SEAL_SHRINK),
                                     &(client_call){0}, &result, &test_error),
               FP8D_UNSUPPORTED, "field 99");
  ASSERT_FAILS(raw_add_region(raw, -1, 0, 1, NULL), FP8D_INVALID, "no descriptor");
}
END_TEST

START_TEST(a_region_is_bounded_and_belongs_to_its_link) {
  uint32_t number;
  ASSERT_OK(raw_add_region(raw, raw_memfd(PAGES, F_SEAL_SHRINK), 0, 1000, &number));
  Fp8d__V1__Batch *batch = raw_copy(501);
  batch->region = number;
  ASSERT_FAILS(raw_run(raw, batch, NULL), FP8D_INVALID,
               "501 bytes at offset 501 lie outside region");
  batch = raw_copy(500);
  batch->region = number;
  ASSERT_OK(raw_run(raw, batch, NULL));

  client_local_link *other = raw_connect();
  ASSERT_FAILS(raw_run(other, batch, NULL), FP8D_NOT_FOUND, "no region");
  ASSERT_FAILS(raw_release_region(other, number), FP8D_NOT_FOUND, "no region");
  raw_close(other);
  ASSERT_FAILS(raw_release_region(raw, 0), FP8D_NOT_FOUND, "no region");
  ASSERT_OK(raw_release_region(raw, number));
  ASSERT_FAILS(raw_release_region(raw, number), FP8D_NOT_FOUND, "no region");
  ASSERT_FAILS(raw_run(raw, batch, NULL), FP8D_NOT_FOUND, "no region");
}
END_TEST

START_TEST(a_plans_run_must_fit_the_plan) {
  ASSERT_FAILS(raw_run(raw, &(Fp8d__V1__Batch){raw_copy(1)->base, .plan = 3}, NULL), FP8D_NOT_FOUND,
               "no plan 3");
  Fp8d__V1__Batch *batch = raw_copy(PROTO_PLAN_MEMORY);
  batch->keep_plan = 3;
  ASSERT_FAILS(raw_run(raw, batch, NULL), FP8D_LIMIT, "memory in a plan");
  batch = raw_copy(4);
  batch->data = (ProtobufCBinaryData){4, (uint8_t *)"kept"};
  batch->keep_plan = PROTO_MAX_PLANS + 1;
  ASSERT_FAILS(raw_run(raw, batch, NULL), FP8D_LIMIT, "256 plans");
  batch->keep_plan = 3;
  ASSERT_OK(raw_run(raw, batch, NULL));
  batch->plan = 3;
  ASSERT_FAILS(raw_run(raw, batch, NULL), FP8D_INVALID, "the plan's memory and extents");
  batch->keep_plan = 0;
  ASSERT_FAILS(raw_run(raw, batch, NULL), FP8D_INVALID, "no lists");
  batch->n_operations = 0;
  batch->data = (ProtobufCBinaryData){5, (uint8_t *)"again"};
  ASSERT_FAILS(raw_run(raw, batch, NULL), FP8D_INVALID, "take 4 bytes");
  batch->data.len = 4;
  ProtobufCBinaryData output;
  ASSERT_OK(raw_run(raw, batch, &output));
  ck_assert(output.len == 4 && memcmp(output.data, "agai", 4) == 0);
}
END_TEST

/* More batches than the daemon reads ahead, the release, and a batch too late, in one go. */
START_TEST(a_region_outlasts_the_batches_sent_before_its_release) {
  enum { HALF = 8 << 20, EARLY = 40 };
  const int fd = raw_memfd(2 * HALF, F_SEAL_SHRINK);
  ck_assert_int_eq(pwrite(fd, "last", 4, HALF - 4), 4);
  Fp8d__V1__Batch *batch = raw_copy(HALF);
  ASSERT_OK(raw_add_region(raw, fd, 0, 2 * HALF, &batch->region));
  ck_assert_uint_eq(batch->region, 0x11);
  uint8_t *frame;
  const size_t size = raw_frame(raw, batch, &frame);
  for (int i = 0; i < EARLY; i++) raw_write(raw, frame, size);
  raw_write(raw, "FP8\1\4\0\0\0\x2A\2\x08\x11", 12);
  raw_write(raw, frame, size);
  for (int i = 0; i <= EARLY; i++) ASSERT_OK(raw_read(raw));
  ASSERT_FAILS(raw_read(raw), FP8D_NOT_FOUND, "no region 17");
  char last[4];
  ck_assert_int_eq(pread(fd, last, 4, 2 * HALF - 4), 4);
  ck_assert_mem_eq(last, "last", 4);
}
END_TEST

START_TEST(descriptors_that_no_request_takes_do_not_pile_up) {
  const int level = test_daemon_descriptors(&server);
  const Fp8d__V1__Request empty = FP8D__V1__REQUEST__INIT;
  const Fp8d__V1__Result *result;
  const int fd = raw_memfd(PAGES, 0);
  for (int sent = 0; raw->fd >= 0; sent++) {
    ck_assert_int_lt(sent, 5);
    ck_assert_int_ne(client_local_link_ask(raw, &empty, fd, &(client_call){0}, &result, NULL),
                     FP8D_OK);
  }
  test_daemon_await_descriptors(&server, level - 1);
}
END_TEST

/* A batch's memory is reused, whoever had it. */
START_TEST(memory_that_was_not_sent_reads_as_zeros) {
  const size_t size = _i ? 200000 : 1000;
  uint8_t *bytes = memset(malloc(size), 0xA5, size);
  for (int round = 0; round < 4; round++) {
    Fp8d__V1__Batch *batch = raw_copy((int64_t)size);
    batch->data = (ProtobufCBinaryData){size, bytes};
    ProtobufCBinaryData output;
    ASSERT_OK(raw_run(raw, batch, &output));
    ck_assert(output.len == size && !memcmp(output.data, bytes, size));
    batch->data.len = 1;
    batch->inputs = (uint64_t[]){size / 2, 1};
    batch->outputs = (uint64_t[]){0, 2 * size};
    batch->n_inputs = batch->n_outputs = 2;
    ASSERT_OK(raw_run(raw, batch, &output));
    size_t set = 0;
    for (size_t i = 0; i < output.len; i++) set += output.data[i] != 0;
    ck_assert(output.len == 2 * size && set == 2);
  }
  free(bytes);
}
END_TEST

TEST_CASES(bad_input) {
  tcase_add_checked_fixture(cases, start, finish);
  tcase_add_test(cases, another_protocol_is_dropped);
  tcase_add_test(cases, a_bad_message_leaves_the_link_usable);
  tcase_add_test(cases, mutated_frames_are_each_answered);
  tcase_add_test(cases, only_a_sealed_memfd_is_a_region);
  tcase_add_test(cases, a_refused_region_leaves_no_descriptor_for_the_next);
  tcase_add_test(cases, a_region_is_bounded_and_belongs_to_its_link);
  tcase_add_test(cases, a_plans_run_must_fit_the_plan);
  tcase_add_test(cases, a_region_outlasts_the_batches_sent_before_its_release);
  tcase_add_test(cases, descriptors_that_no_request_takes_do_not_pile_up);
  tcase_add_loop_test(cases, memory_that_was_not_sent_reads_as_zeros, 0, 2);
}
