/* The local socket's framing. A frame is the bytes "FP8" and 1, a little-endian 32-bit size, and a
 * Request or Response of that size. The daemon speaks first, with a Result that accepts or refuses
 * the connection. */
#pragma once

#include "proto/codec.h"

#define PROTO_FRAME_HEADER 8
#define PROTO_SMALL_FRAME 8192

/* Cuts a stream into frames. Zeroed, it is ready for use. Small frames take no allocation. */
typedef struct proto_frames {
  uint8_t *large;    /* the accepted large frame */
  size_t size;       /* of the large frame's message */
  size_t missing;    /* of a large frame, whether it is kept or skipped */
  size_t start, end; /* the unread part of `small` */
  uint8_t small[PROTO_SMALL_FRAME];
} proto_frames;

typedef enum proto_frame_state {
  PROTO_FRAME_INCOMPLETE,
  PROTO_FRAME_READY,  /* use it, then call proto_frames_pop */
  PROTO_FRAME_LARGE,  /* only its size is known: call proto_frames_accept or proto_frames_skip */
  PROTO_FRAME_FOREIGN /* the stream is not of frames */
} proto_frame_state;

proto_frame_state proto_frames_peek(proto_frames *frames, const uint8_t **message, size_t *size);
void proto_frames_pop(proto_frames *frames);
/* Returns false, and skips the frame, if memory runs out. */
bool proto_frames_accept(proto_frames *frames);
void proto_frames_skip(proto_frames *frames);
/* Skips the rest of a frame that was accepted. */
void proto_frames_drop(proto_frames *frames);

/* After PROTO_FRAME_INCOMPLETE: where up to the returned number of bytes go, and how many came. */
size_t proto_frames_space(proto_frames *frames, uint8_t **to);
void proto_frames_filled(proto_frames *frames, size_t count);

/* Whether any bytes have come that are not popped or skipped to their frame's end. */
static inline bool proto_frames_begun(const proto_frames *frames) {
  return frames->large || frames->missing || frames->start < frames->end;
}

/* Frees what it holds, and makes it ready for another stream. */
void proto_frames_clear(proto_frames *frames);

/* The bytes that a message takes as a frame, and writing those. */
size_t proto_frame_size(const ProtobufCMessage *message);
void proto_frame_write(const ProtobufCMessage *message, uint8_t *frame);

/* Packs a message as a frame in `arena`. */
fp8d_status proto_frame_pack(const ProtobufCMessage *message, fp8_arena *arena, uint8_t **frame,
                             size_t *size, fp8d_error *error);

/* Likewise a Response that holds `result`. */
fp8d_status proto_frame_result(Fp8d__V1__Result *result, fp8_arena *arena, uint8_t **frame,
                               size_t *size, fp8d_error *error);
