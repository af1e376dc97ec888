#include "raw.h"

#include <errno.h>
#include <fcntl.h>
#include <poll.h>
#include <stdlib.h>
#include <sys/mman.h>
#include <sys/socket.h>
#include <unistd.h>

#include "proto/envelope.h"
#include "work.h"

static const client_call unhurried;

client_local_link *raw_connect(void) {
  client_local_link *link = calloc(1, sizeof *link);
  link->connect_ms = TEST_PATIENCE_MS;
  ASSERT_OK(proto_socket_address(server.local + strlen("unix:"), &link->address, &test_error));
  ASSERT_OK(client_local_link_connect(link, &unhurried, &test_error));
  return link;
}

void raw_close(client_local_link *link) {
  client_local_link_close(link);
  fp8_arena_free(&link->arena);
  free(link);
}

bool raw_write(client_local_link *link, const void *bytes, size_t size) {
  for (size_t at = 0; at < size;) {
    const ssize_t sent = send(link->fd, (const char *)bytes + at, size - at, MSG_NOSIGNAL);
    if (sent < 0 && errno != EAGAIN) return false;
    if (sent > 0) at += (size_t)sent;
  }
  return true;
}

fp8d_status raw_read(client_local_link *link) {
  const Fp8d__V1__Result *result;
  return client_local_link_await(link, &unhurried, &result, &test_error);
}

void raw_await_close(client_local_link *link) {
  struct pollfd watched = {link->fd, POLLRDHUP, 0};
  ck_assert_int_eq(poll(&watched, 1, TEST_PATIENCE_MS), 1);
}

fp8d_status raw_run(client_local_link *link, Fp8d__V1__Batch *batch, ProtobufCBinaryData *data) {
  const Fp8d__V1__Request request = proto_batch_request(batch);
  const Fp8d__V1__Result *result;
  FP8_TRY(client_local_link_ask(link, &request, -1, &unhurried, &result, &test_error));
  if (data) *data = result->data;
  return FP8D_OK;
}

size_t raw_frame(client_local_link *link, Fp8d__V1__Batch *batch, uint8_t **frame) {
  const Fp8d__V1__Request request = proto_batch_request(batch);
  size_t size;
  ASSERT_OK(proto_frame_pack(&request.base, &link->arena, frame, &size, &test_error));
  return size;
}

fp8d_status raw_add_region(client_local_link *link, int fd, uint64_t offset, uint64_t size,
                           uint32_t *number) {
  Fp8d__V1__AddRegion addition = {PROTOBUF_C_MESSAGE_INIT(&fp8d__v1__add_region__descriptor),
                                  offset, size};
  const Fp8d__V1__Request request = {PROTOBUF_C_MESSAGE_INIT(&fp8d__v1__request__descriptor),
                                     FP8D__V1__REQUEST__BODY_ADD_REGION, .add_region = &addition};
  const Fp8d__V1__Result *result;
  FP8_TRY(client_local_link_ask(link, &request, fd, &unhurried, &result, &test_error));
  if (number) *number = result->region;
  return FP8D_OK;
}

fp8d_status raw_release_region(client_local_link *link, uint32_t number) {
  Fp8d__V1__ReleaseRegion release = {PROTOBUF_C_MESSAGE_INIT(&fp8d__v1__release_region__descriptor),
                                     number};
  const Fp8d__V1__Request request = {PROTOBUF_C_MESSAGE_INIT(&fp8d__v1__request__descriptor),
                                     FP8D__V1__REQUEST__BODY_RELEASE_REGION,
                                     .release_region = &release};
  const Fp8d__V1__Result *result;
  return client_local_link_ask(link, &request, -1, &unhurried, &result, &test_error);
}

int raw_memfd(size_t size, int seals) {
  const int fd = memfd_create("test", MFD_CLOEXEC | MFD_ALLOW_SEALING);
  ck_assert_int_eq(ftruncate(fd, (off_t)size), 0);
  ck_assert_int_eq(fcntl(fd, F_ADD_SEALS, seals), 0);
  return fd;
}

Fp8d__V1__Batch *raw_copy(int64_t size) {
  static fp8_arena arena;
  static Fp8d__V1__Batch batch;
  const fp8d_tensor empty = fp8_vector(FP8D_U8, 0, NULL);
  const fp8d_op op = FP8D_OP(FP8D_OP_COPY, .x = {&empty, 1}, .out = {&empty, 1});
  fp8_arena_reset(&arena);
  ASSERT_OK(proto_encode_batch(&op, 1, NULL, &(proto_layout){0}, 0, &arena, &batch, &test_error));
  Fp8d__V1__TensorList **lists = batch.operations[0]->lists;
  lists[0]->dims[0] = lists[1]->dims[0] = size;
  lists[1]->offsets[0] = (uint64_t)size;
  return &batch;
}
