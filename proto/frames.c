#include "proto/frames.h"

#include <endian.h>
#include <stdlib.h>

#include "proto/envelope.h"

static const uint8_t magic[4] = {'F', 'P', '8', 1};

static size_t announced_size(const proto_frames *frames) {
  uint32_t size;
  memcpy(&size, frames->small + frames->start + sizeof magic, sizeof size);
  return le32toh(size);
}

proto_frame_state proto_frames_peek(proto_frames *frames, const uint8_t **message, size_t *size) {
  if (frames->missing) return PROTO_FRAME_INCOMPLETE;
  if (frames->large) {
    *message = frames->large;
    *size = frames->size;
    return PROTO_FRAME_READY;
  }
  const size_t held = frames->end - frames->start;
  if (memcmp(frames->small + frames->start, magic, held < sizeof magic ? held : sizeof magic) != 0)
    return PROTO_FRAME_FOREIGN;
  if (held < PROTO_FRAME_HEADER) return PROTO_FRAME_INCOMPLETE;
  *message = frames->small + frames->start + PROTO_FRAME_HEADER;
  *size = announced_size(frames);
  if (*size > PROTO_SMALL_FRAME - PROTO_FRAME_HEADER) return PROTO_FRAME_LARGE;
  return held - PROTO_FRAME_HEADER < *size ? PROTO_FRAME_INCOMPLETE : PROTO_FRAME_READY;
}

void proto_frames_pop(proto_frames *frames) {
  if (frames->large)
    proto_frames_clear(frames);
  else
    frames->start += PROTO_FRAME_HEADER + announced_size(frames);
}

void proto_frames_skip(proto_frames *frames) {
  frames->size = announced_size(frames);
  frames->missing = frames->size - (frames->end - frames->start - PROTO_FRAME_HEADER);
  frames->start = frames->end = 0;
}

bool proto_frames_accept(proto_frames *frames) {
  const uint8_t *begun = frames->small + frames->start + PROTO_FRAME_HEADER;
  proto_frames_skip(frames);
  frames->large = malloc(frames->size);
  if (frames->large) memcpy(frames->large, begun, frames->size - frames->missing);
  return frames->large != NULL;
}

void proto_frames_drop(proto_frames *frames) {
  free(frames->large);
  frames->large = NULL;
}

size_t proto_frames_space(proto_frames *frames, uint8_t **to) {
  if (frames->large) {
    *to = frames->large + frames->size - frames->missing;
    return frames->missing;
  }
  memmove(frames->small, frames->small + frames->start, frames->end - frames->start);
  frames->end -= frames->start;
  frames->start = 0;
  *to = frames->small + frames->end;
  const size_t room = PROTO_SMALL_FRAME - frames->end;
  return frames->missing && frames->missing < room ? frames->missing : room;
}

void proto_frames_filled(proto_frames *frames, size_t count) {
  if (frames->missing)
    frames->missing -= count;
  else
    frames->end += count;
}

void proto_frames_clear(proto_frames *frames) {
  free(frames->large);
  memset(frames, 0, offsetof(proto_frames, small));
}

size_t proto_frame_size(const ProtobufCMessage *message) {
  return PROTO_FRAME_HEADER + protobuf_c_message_get_packed_size(message);
}

void proto_frame_write(const ProtobufCMessage *message, uint8_t *frame) {
  const size_t packed = protobuf_c_message_pack(message, frame + PROTO_FRAME_HEADER);
  const uint32_t announced = htole32((uint32_t)packed);
  memcpy(frame, magic, sizeof magic);
  memcpy(frame + sizeof magic, &announced, sizeof announced);
}

fp8d_status proto_frame_pack(const ProtobufCMessage *message, fp8_arena *arena, uint8_t **frame,
                             size_t *size, fp8d_error *error) {
  *size = proto_frame_size(message);
  if (*size > INT32_MAX) return fp8_fail(error, FP8D_LIMIT, "the message is past 2 GiB");
  *frame = fp8_arena_alloc(arena, 1, *size);
  if (!*frame) return fp8_fail_memory(error);
  proto_frame_write(message, *frame);
  return FP8D_OK;
}

fp8d_status proto_frame_result(Fp8d__V1__Result *result, fp8_arena *arena, uint8_t **frame,
                               size_t *size, fp8d_error *error) {
  const Fp8d__V1__Response response = proto_result_response(result);
  return proto_frame_pack(&response.base, arena, frame, size, error);
}
