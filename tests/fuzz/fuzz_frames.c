/* A stream from the local socket. However its reads are cut, it gives the frames that a plain walk
 * over the whole stream finds. The first byte picks the size of the reads. */
#include <stdlib.h>

#include "proto/frames.h"

enum { LARGEST_ACCEPTED = 2 * PROTO_SMALL_FRAME };

static size_t announced(const uint8_t *header) {
  return header[4] | header[5] << 8 | header[6] << 16 | (size_t)header[7] << 24;
}

static void use_frame(const uint8_t *message, size_t size, const uint8_t *expected) {
  if (memcmp(expected, "FP8\1", 4) != 0 || size != announced(expected) ||
      memcmp(message, expected + PROTO_FRAME_HEADER, size) != 0)
    abort();
  fp8_arena arena = {0};
  Fp8d__V1__Request *request;
  if (!proto_message_unpack(&fp8d__v1__request__descriptor, message, size, &arena, &request, NULL))
    proto_message_check(&request->base, NULL);
  fp8_arena_free(&arena);
}

int LLVMFuzzerTestOneInput(const uint8_t *stream, size_t length) {
  static proto_frames frames;
  if (!length) return 0;
  const int64_t read_size = 1 + stream[0] * stream[0];
  size_t fed = 1;
  size_t frame_start = 1;
  for (;;) {
    const uint8_t *message;
    size_t size;
    const proto_frame_state state = proto_frames_peek(&frames, &message, &size);
    if (state == PROTO_FRAME_FOREIGN || (state == PROTO_FRAME_INCOMPLETE && fed == length)) break;
    if (state == PROTO_FRAME_INCOMPLETE) {
      uint8_t *to;
      const int64_t room = fp8_min(proto_frames_space(&frames, &to), length - fed);
      const size_t count = fp8_min(room, read_size);
      if (!count) abort();
      memcpy(to, stream + fed, count);
      proto_frames_filled(&frames, count);
      fed += count;
    } else if (state == PROTO_FRAME_READY) {
      use_frame(message, size, stream + frame_start);
      proto_frames_pop(&frames);
      frame_start += PROTO_FRAME_HEADER + size;
    } else if (size > LARGEST_ACCEPTED) {
      proto_frames_skip(&frames);
      frame_start += PROTO_FRAME_HEADER + size;
    } else if (!proto_frames_accept(&frames)) {
      abort();
    }
  }
  proto_frames_clear(&frames);

  /* No whole frame is left over. */
  if (frame_start + PROTO_FRAME_HEADER > length) return 0;
  const uint8_t *rest = stream + frame_start;
  if (!memcmp(rest, "FP8\1", 4) && frame_start + PROTO_FRAME_HEADER + announced(rest) <= length)
    abort();
  return 0;
}
