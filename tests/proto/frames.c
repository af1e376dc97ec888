#include "proto/frames.h"

#include <stdio.h>
#include <stdlib.h>
#include <unistd.h>

#include "proto/address.h"
#include "tests/support/test.h"

enum { FRAME_COUNT = 60 };

/* Chunks filled with their own index, of sizes on both sides of the small buffer's. */
static size_t write_stream(uint64_t *seed, char **stream, size_t *sizes) {
  static uint8_t filling[4 * PROTO_SMALL_FRAME];
  size_t length;
  FILE *to = open_memstream(stream, &length);
  fp8_arena arena = {0};
  for (int i = 0; i < FRAME_COUNT; i++) {
    const size_t choices[] = {test_random(seed) % 40, PROTO_SMALL_FRAME - test_random(seed) % 20,
                              test_random(seed) % sizeof filling};
    Fp8d__V1__Request request = FP8D__V1__REQUEST__INIT;
    request.body_case = FP8D__V1__REQUEST__BODY_CHUNK;
    sizes[i] = choices[test_random(seed) % 3];
    request.chunk = (ProtobufCBinaryData){sizes[i], memset(filling, i, sizeof filling)};
    uint8_t *frame;
    size_t size;
    ASSERT_OK(proto_frame_pack(&request.base, &arena, &frame, &size, &test_error));
    fwrite(frame, 1, size, to);
  }
  fp8_arena_free(&arena);
  fclose(to);
  return length;
}

static void assert_chunk(const uint8_t *message, size_t size, int index, size_t length) {
  Fp8d__V1__Request *request = fp8d__v1__request__unpack(NULL, size, message);
  ck_assert(request && request->chunk.len == length);
  size_t same = 0;
  while (same < length && request->chunk.data[same] == index) same++;
  ck_assert_uint_eq(same, length);
  fp8d__v1__request__free_unpacked(request, NULL);
}

START_TEST(frames_survive_any_cutting_and_skipping) {
  static proto_frames frames;
  uint64_t seed = (uint64_t)_i;
  size_t sizes[FRAME_COUNT];
  char *stream;
  const size_t length = write_stream(&seed, &stream, sizes);
  size_t fed = 0;
  for (int index = 0; index < FRAME_COUNT || fed < length;) {
    const uint8_t *message;
    size_t size;
    uint8_t *to;
    const proto_frame_state state = proto_frames_peek(&frames, &message, &size);
    if (state == PROTO_FRAME_READY) {
      assert_chunk(message, size, index, sizes[index]);
      proto_frames_pop(&frames);
      index++;
    } else if (state == PROTO_FRAME_LARGE && index % 3) {
      ck_assert(proto_frames_accept(&frames));
    } else if (state == PROTO_FRAME_LARGE) {
      proto_frames_skip(&frames);
      index++;
    } else {
      ck_assert(state == PROTO_FRAME_INCOMPLETE && fed < length);
      const int64_t room = fp8_min(proto_frames_space(&frames, &to), length - fed);
      const size_t count = fp8_min(room, 1 + test_random(&seed) % (8 << 2 * _i));
      memcpy(to, stream + fed, count);
      proto_frames_filled(&frames, count);
      fed += count;
    }
  }
  ck_assert(!proto_frames_begun(&frames));
  free(stream);
}
END_TEST

START_TEST(the_default_socket_is_the_users_own) {
  struct sockaddr_un address;
  setenv("XDG_RUNTIME_DIR", "/some/where", 1);
  ASSERT_OK(proto_socket_address(NULL, &address, &test_error));
  ck_assert_str_eq(address.sun_path, "/some/where/fp8d.sock");
  unsetenv("XDG_RUNTIME_DIR");
  char expected[200];
  snprintf(expected, sizeof expected, "/tmp/fp8d-%u/fp8d.sock", geteuid());
  ASSERT_OK(proto_socket_address(NULL, &address, &test_error));
  ck_assert_str_eq(address.sun_path, expected);
  snprintf(expected, sizeof expected, "%0108d", 0);
  ASSERT_FAILS(proto_socket_address(expected, &address, &test_error), FP8D_INVALID, "107 bytes");
}
END_TEST

TEST_CASES(frames) {
  tcase_add_loop_test(cases, frames_survive_any_cutting_and_skipping, 0, 7);
  tcase_add_test(cases, the_default_socket_is_the_users_own);
}
