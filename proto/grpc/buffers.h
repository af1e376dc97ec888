/* Messages as gRPC's byte buffers. Bulk bytes pass between slices and tensors, not by protobuf-c.
 */
#pragma once

#include <grpc/byte_buffer.h>
#include <stdatomic.h>

#include "proto/codec.h"

/* Up to this many bytes travel inside a batch or result, and more of them in chunks. */
#define RPC_INLINE_BYTES ((size_t)32 << 10)
#define RPC_CHUNK_BYTES ((size_t)1 << 20)

/* How many slices of some memory gRPC still holds. That memory must not change until it is 0. */
typedef atomic_int rpc_loans;

/* Like gRPC itself, the functions that make a buffer do not survive a failed allocation. */
grpc_byte_buffer *rpc_buffer_of(const ProtobufCMessage *message);

/* `message`, which may be NULL, followed by field 2 with the next `size` bytes of `from`. That is
 * the `chunk` of a Request or Response, and the `data` of a Result. */
grpc_byte_buffer *rpc_buffer_with_bytes(const ProtobufCMessage *message, proto_cursor *from,
                                        size_t size, rpc_loans *loans);

/* Whether the message is just one field of that number, and the size of its content. */
bool rpc_buffer_is_field(const grpc_byte_buffer *buffer, uint8_t number, size_t *size);
enum { RPC_FIELD_CHUNK = 2, RPC_FIELD_CANCEL = 3, RPC_FIELD_CANCEL_BATCH = 7 };

/* Writes the last `size` bytes of the message. */
void rpc_buffer_copy_tail(const grpc_byte_buffer *buffer, size_t size, proto_cursor *to);

/* The message in one piece, in `buffer` or in `arena`. NULL if memory runs out. */
const void *rpc_buffer_bytes(const grpc_byte_buffer *buffer, fp8_arena *arena);

static inline size_t rpc_buffer_size(const grpc_byte_buffer *buffer) {
  return buffer->data.raw.slice_buffer.length;
}

/* proto_message_unpack of a buffer. */
fp8d_status rpc_buffer_unpack(const grpc_byte_buffer *buffer,
                              const ProtobufCMessageDescriptor *type, fp8_arena *arena,
                              void *message_pointer, fp8d_error *error);

/* Reads the tag and length that start a field. Returns their size, or 0 if it is another field. */
size_t rpc_field_header(const uint8_t *bytes, size_t size, uint8_t number, uint64_t *length);
