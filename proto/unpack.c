/* Unpacking messages that may be hostile. */
#include "proto/codec.h"

/* protobuf-c can make 76 bytes of one. Packed numbers make 8, and the fixed part holds the largest
 * number of operations and lists that a valid batch has. */
enum { BYTES_PER_BYTE = 16, FIXED_BUDGET = 48 << 20, CREDIT = 16 << 10, PREFIX = sizeof(size_t) };

typedef struct budget {
  const proto_decoder *decoder;
  fp8_arena *arena;
  size_t left, credit; /* what may be used in all, and without asking the decoder */
  fp8d_status failure;
  fp8d_error *error;
} budget;

static fp8d_status charge(budget *within, size_t cost) {
  if (cost > within->left)
    return fp8_fail(within->error, FP8D_LIMIT, "the message has more parts than any valid batch");
  within->left -= cost;
  if (cost <= within->credit) {
    within->credit -= cost;
    return FP8D_OK;
  }
  within->credit = CREDIT;
  const proto_decoder *decoder = within->decoder;
  if (!decoder || !decoder->reserve) return FP8D_OK;
  return decoder->reserve(decoder->context, cost + CREDIT, within->error);
}

/* Each allocation is preceded by its size, from which proto_string_is_whole knows the true length.
 */
static void *allocate(void *context, size_t size) {
  budget *within = context;
  if (!within->failure) within->failure = charge(within, size + PREFIX + 16);
  if (within->failure) return NULL;
  size_t *memory = fp8_arena_alloc(within->arena, 1, size + PREFIX);
  if (!memory) {
    within->failure = fp8_fail_memory(within->error);
    return NULL;
  }
  *memory = size;
  return memory + 1;
}

static void leave_to_arena(void *context, void *memory) { (void)context, (void)memory; }

fp8d_status proto_message_unpack_for(const proto_decoder *decoder,
                                     const ProtobufCMessageDescriptor *type, const void *bytes,
                                     size_t size, fp8_arena *arena, void *message_pointer,
                                     fp8d_error *error) {
  budget within = {decoder, arena, size * BYTES_PER_BYTE + FIXED_BUDGET, CREDIT, FP8D_OK, error};
  ProtobufCAllocator allocator = {allocate, leave_to_arena, &within};
  void *message = protobuf_c_message_unpack(type, &allocator, size, bytes);
  memcpy(message_pointer, &message, sizeof message);
  if (message || within.failure) return within.failure;
  return fp8_fail(error, FP8D_INVALID, "the message is not a valid %s", type->name);
}

fp8d_status proto_message_unpack(const ProtobufCMessageDescriptor *type, const void *bytes,
                                 size_t size, fp8_arena *arena, void *message_pointer,
                                 fp8d_error *error) {
  return proto_message_unpack_for(NULL, type, bytes, size, arena, message_pointer, error);
}

fp8d_status proto_message_check(const ProtobufCMessage *message, fp8d_error *error) {
  if (!message->n_unknown_fields) return FP8D_OK;
  return fp8_fail(error, FP8D_UNSUPPORTED, "field %u of %s is unknown to fp8d " FP8D_VERSION,
                  message->unknown_fields[0].tag, message->descriptor->name);
}

bool proto_string_is_whole(const char *field) {
  if (field == protobuf_c_empty_string) return true;
  size_t allocated;
  memcpy(&allocated, field - PREFIX, sizeof allocated);
  return strlen(field) + 1 == allocated;
}
