#include "proto/grpc/buffers.h"

#include <grpc/slice_buffer.h>

enum { LENGTH_DELIMITED = 2, MAX_HEADER = 11, LEAST_LOAN = 8 << 10, GATHER_BYTES = 64 << 10 };

static void add_message(grpc_slice_buffer *slices, const ProtobufCMessage *message) {
  grpc_slice slice = grpc_slice_malloc(protobuf_c_message_get_packed_size(message));
  protobuf_c_message_pack(message, GRPC_SLICE_START_PTR(slice));
  grpc_slice_buffer_add(slices, slice);
}

grpc_byte_buffer *rpc_buffer_of(const ProtobufCMessage *message) {
  grpc_byte_buffer *buffer = grpc_raw_byte_buffer_create(NULL, 0);
  if (message) add_message(&buffer->data.raw.slice_buffer, message);
  return buffer;
}

static void add_header(grpc_slice_buffer *slices, size_t size) {
  uint8_t header[MAX_HEADER] = {RPC_FIELD_CHUNK << 3 | LENGTH_DELIMITED};
  size_t used = 1;
  for (; size > 0x7F; size >>= 7) header[used++] = (uint8_t)(size | 0x80);
  header[used++] = (uint8_t)size;
  grpc_slice_buffer_add(slices, grpc_slice_from_copied_buffer((char *)header, used));
}

/* Any thread of gRPC's may call this. gRPC orders it after the loan; the load says so to
 * ThreadSanitizer too. */
static void give_back(void *loans) {
  (void)atomic_load((rpc_loans *)loans);
  atomic_fetch_sub((rpc_loans *)loans, 1);
}

/* The bytes of the short runs that come next, which are cheaper to copy than to lend. */
static size_t short_runs(proto_cursor ahead, size_t limit) {
  size_t size = 0;
  char *data = NULL;
  while (size < limit && size < GATHER_BYTES) {
    const size_t run = proto_cursor_next(&ahead, limit - size, &data);
    if (run >= LEAST_LOAN) break;
    size += run;
  }
  return size;
}

grpc_byte_buffer *rpc_buffer_with_bytes(const ProtobufCMessage *message, proto_cursor *from,
                                        size_t size, rpc_loans *loans) {
  grpc_byte_buffer *buffer = rpc_buffer_of(message);
  grpc_slice_buffer *slices = &buffer->data.raw.slice_buffer;
  add_header(slices, size);
  for (size_t run = 0; size > 0; size -= run) {
    grpc_slice slice;
    run = short_runs(*from, size);
    if (run) {
      slice = grpc_slice_malloc(run);
      proto_cursor_read(from, GRPC_SLICE_START_PTR(slice), run);
    } else {
      char *data = NULL;
      run = proto_cursor_next(from, size, &data);
      atomic_fetch_add(loans, 1);
      slice = grpc_slice_new_with_user_data(data, run, give_back, loans);
    }
    grpc_slice_buffer_add(slices, slice);
  }
  return buffer;
}

static void copy_range(const grpc_byte_buffer *buffer, size_t skip, size_t size, proto_cursor *to) {
  for (const grpc_slice *slice = buffer->data.raw.slice_buffer.slices; size > 0; slice++) {
    const size_t length = GRPC_SLICE_LENGTH(*slice);
    const size_t skipped = skip < length ? skip : length;
    const size_t run = size < length - skipped ? size : length - skipped;
    proto_cursor_write(to, GRPC_SLICE_START_PTR(*slice) + skipped, run);
    skip -= skipped;
    size -= run;
  }
}

static void copy_head(const grpc_byte_buffer *buffer, size_t size, void *to) {
  const proto_extent extent = {.data = to, .size = size};
  copy_range(buffer, 0, size, &(proto_cursor){.extent = &extent, .left = size});
}

void rpc_buffer_copy_tail(const grpc_byte_buffer *buffer, size_t size, proto_cursor *to) {
  copy_range(buffer, rpc_buffer_size(buffer) - size, size, to);
}

size_t rpc_field_header(const uint8_t *bytes, size_t size, uint8_t number, uint64_t *length) {
  if (!size || bytes[0] != (number << 3 | LENGTH_DELIMITED)) return 0;
  *length = 0;
  for (size_t at = 1; at < size && at < MAX_HEADER; at++) {
    *length |= (uint64_t)(bytes[at] & 0x7F) << 7 * (at - 1);
    if (bytes[at] < 0x80) return at + 1;
  }
  return 0;
}

bool rpc_buffer_is_field(const grpc_byte_buffer *buffer, uint8_t number, size_t *size) {
  uint8_t head[MAX_HEADER] = {0};
  const size_t whole = rpc_buffer_size(buffer);
  const size_t seen = whole < sizeof head ? whole : sizeof head;
  copy_head(buffer, seen, head);
  uint64_t length = 0;
  const size_t header = rpc_field_header(head, seen, number, &length);
  *size = whole - header;
  return header && length == *size;
}

const void *rpc_buffer_bytes(const grpc_byte_buffer *buffer, fp8_arena *arena) {
  const grpc_slice_buffer *slices = &buffer->data.raw.slice_buffer;
  if (!slices->length) return "";
  if (slices->count == 1) return GRPC_SLICE_START_PTR(slices->slices[0]);
  void *bytes = fp8_arena_alloc(arena, slices->length, 1);
  if (bytes) copy_head(buffer, slices->length, bytes);
  return bytes;
}

fp8d_status rpc_buffer_unpack(const grpc_byte_buffer *buffer,
                              const ProtobufCMessageDescriptor *type, fp8_arena *arena,
                              void *message_pointer, fp8d_error *error) {
  const void *bytes = rpc_buffer_bytes(buffer, arena);
  if (!bytes) return fp8_fail_memory(error);
  return proto_message_unpack(type, bytes, rpc_buffer_size(buffer), arena, message_pointer, error);
}
