#include "proto/frames.h"

#include <endian.h>
#include <stdlib.h>

#include "proto/envelope.h"

static const uint8_t magic[4] = {'F', 'P', '8', 1};

static size_t announced_size(const fp8_frames *frames) {
  uint32_t size;
  memcpy(&size, frames->small + frames->start + sizeof magic, sizeof size);
  return le32toh(size);
}

fp8_frame_state fp8_frames_peek(fp8_frames *frames, const uint8_t **message, size_t *size) {
  if (frames->missing) return FP8_FRAME_INCOMPLETE;
  if (frames->large) {
    *message = frames->large;
    *size = frames->size;
    return FP8_FRAME_READY;
  }
  const size_t held = frames->end - frames->start;
  if (memcmp(frames->small + frames->start, magic, held < sizeof magic ? held : sizeof magic) != 0)
    return FP8_FRAME_FOREIGN;
  if (held < FP8_FRAME_HEADER) return FP8_FRAME_INCOMPLETE;
  *message = frames->small + frames->start + FP8_FRAME_HEADER;
  *size = announced_size(frames);
  if (*size > FP8_SMALL_FRAME - FP8_FRAME_HEADER) return FP8_FRAME_LARGE;
  return held - FP8_FRAME_HEADER < *size ? FP8_FRAME_INCOMPLETE : FP8_FRAME_READY;
}

void fp8_frames_pop(fp8_frames *frames) {
  if (frames->large)
    fp8_frames_clear(frames);
  else
    frames->start += FP8_FRAME_HEADER + announced_size(frames);
}

void fp8_frames_skip(fp8_frames *frames) {
  frames->size = announced_size(frames);
  frames->missing = frames->size - (frames->end - frames->start - FP8_FRAME_HEADER);
  frames->start = frames->end = 0;
}

bool fp8_frames_accept(fp8_frames *frames) {
  const uint8_t *begun = frames->small + frames->start + FP8_FRAME_HEADER;
  fp8_frames_skip(frames);
  frames->large = malloc(frames->size);
  if (frames->large) memcpy(frames->large, begun, frames->size - frames->missing);
  return frames->large != NULL;
}

size_t fp8_frames_space(fp8_frames *frames, uint8_t **to) {
  if (frames->large) {
    *to = frames->large + frames->size - frames->missing;
    return frames->missing;
  }
  memmove(frames->small, frames->small + frames->start, frames->end - frames->start);
  frames->end -= frames->start;
  frames->start = 0;
  *to = frames->small + frames->end;
  const size_t room = FP8_SMALL_FRAME - frames->end;
  return frames->missing && frames->missing < room ? frames->missing : room;
}

void fp8_frames_filled(fp8_frames *frames, size_t count) {
  if (frames->missing)
    frames->missing -= count;
  else
    frames->end += count;
}

void fp8_frames_clear(fp8_frames *frames) {
  free(frames->large);
  memset(frames, 0, offsetof(fp8_frames, small));
}

fp8d_status fp8_frame_pack(const ProtobufCMessage *message, fp8_arena *arena, uint8_t **frame,
                           size_t *size, fp8d_error *error) {
  const size_t packed = protobuf_c_message_get_packed_size(message);
  if (packed > INT32_MAX) return fp8_fail(error, FP8D_LIMIT, "the message is past 2 GiB");
  *size = FP8_FRAME_HEADER + packed;
  *frame = fp8_arena_alloc(arena, 1, *size);
  if (!*frame) return fp8_fail_memory(error);
  const uint32_t announced = htole32((uint32_t)packed);
  memcpy(*frame, magic, sizeof magic);
  memcpy(*frame + sizeof magic, &announced, sizeof announced);
  protobuf_c_message_pack(message, *frame + FP8_FRAME_HEADER);
  return FP8D_OK;
}

fp8d_status fp8_frame_result(Fp8d__V1__Result *result, fp8_arena *arena, uint8_t **frame,
                             size_t *size, fp8d_error *error) {
  const Fp8d__V1__Response response = fp8_result_response(result);
  return fp8_frame_pack(&response.base, arena, frame, size, error);
}
