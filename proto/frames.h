/* The local socket's framing. A frame is the bytes "FP8" and 1, a little-endian 32-bit size, and a
 * Request or Response of that size. The daemon speaks first, with a Result that accepts or refuses
 * the connection. */
#pragma once

#include "proto/codec.h"

#define FP8_FRAME_HEADER 8
#define FP8_SMALL_FRAME 8192

/* Cuts a stream into frames. Zeroed, it is ready for use. Small frames take no allocation. */
typedef struct fp8_frames {
  uint8_t *large;    /* the accepted large frame */
  size_t size;       /* of the large frame's message */
  size_t missing;    /* of a large frame, whether it is kept or skipped */
  size_t start, end; /* the unread part of `small` */
  uint8_t small[FP8_SMALL_FRAME];
} fp8_frames;

typedef enum fp8_frame_state {
  FP8_FRAME_INCOMPLETE,
  FP8_FRAME_READY,  /* use it, then call fp8_frames_pop */
  FP8_FRAME_LARGE,  /* only its size is known: call fp8_frames_accept or fp8_frames_skip */
  FP8_FRAME_FOREIGN /* the stream is not of frames */
} fp8_frame_state;

fp8_frame_state fp8_frames_peek(fp8_frames *frames, const uint8_t **message, size_t *size);
void fp8_frames_pop(fp8_frames *frames);
/* Returns false, and skips the frame, if memory runs out. */
bool fp8_frames_accept(fp8_frames *frames);
void fp8_frames_skip(fp8_frames *frames);

/* After FP8_FRAME_INCOMPLETE: where up to the returned number of bytes go, and how many came. */
size_t fp8_frames_space(fp8_frames *frames, uint8_t **to);
void fp8_frames_filled(fp8_frames *frames, size_t count);

/* Whether any bytes have come that are not popped or skipped to their frame's end. */
static inline bool fp8_frames_begun(const fp8_frames *frames) {
  return frames->large || frames->missing || frames->start < frames->end;
}

/* Frees what it holds, and makes it ready for another stream. */
void fp8_frames_clear(fp8_frames *frames);

/* Packs a message as a frame in `arena`. */
fp8d_status fp8_frame_pack(const ProtobufCMessage *message, fp8_arena *arena, uint8_t **frame,
                           size_t *size, fp8d_error *error);

/* Likewise a Response that holds `result`. */
fp8d_status fp8_frame_result(Fp8d__V1__Result *result, fp8_arena *arena, uint8_t **frame,
                             size_t *size, fp8d_error *error);
