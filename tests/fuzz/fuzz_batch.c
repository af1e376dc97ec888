/* A Batch from the wire, through the codec and validation, and run if it passes. Its memory and its
 * region have their exact sizes, so a sanitizer sees any access outside them. */
#include <stdlib.h>

#include "engine/engine.h"
#include "proto/codec.h"

enum { REGION_BYTES = 1000, LARGEST_MEMORY = 1 << 16, ENGINE_BYTES = 1 << 18 };

typedef struct memories {
  char *region, *memory;
} memories;

static fp8d_status find_region(void *context, uint32_t number, proto_mapping *mapping,
                               fp8d_error *error) {
  *mapping = (proto_mapping){((memories *)context)->region, REGION_BYTES, FP8D_HOST};
  return number == 1 ? FP8D_OK : fp8_fail(error, FP8D_NOT_FOUND, "no region");
}

static fp8d_status give_memory(void *context, uint64_t size, const proto_extents *inputs,
                               char **data, fp8d_error *error) {
  (void)inputs;
  *data = ((memories *)context)->memory = size <= LARGEST_MEMORY ? calloc(1, size) : NULL;
  return *data ? FP8D_OK : fp8_fail_memory(error);
}

static void check_message(const fp8d_error *error) {
  const size_t length = strlen(error->message);
  if (!length || !fp8_is_utf8(error->message, length) || strchr(error->message, '\n')) abort();
}

static void run(const proto_decoded *decoded) {
  const engine_options options = {
      .device = "cpu", .threads = 1, .resident = {ENGINE_BYTES}, .scratch_limit = ENGINE_BYTES};
  engine_instance *engine;
  engine_link *link;
  if (engine_open(&options, &engine, NULL) || engine_link_open(engine, "fuzz", &link, NULL))
    abort();
  engine_job job = {.ops = decoded->ops, .count = decoded->count};
  if (engine_job_run(link, &job) != FP8D_OK) check_message(&job.error);
  free(job.report);
  engine_link_close(link);
  engine_close(engine);
}

int LLVMFuzzerTestOneInput(const uint8_t *bytes, size_t size) {
  static char output[LARGEST_MEMORY];
  memories held = {calloc(1, REGION_BYTES), NULL};
  const proto_decoder decoder = {.max_tensors = 4096,
                                 .max_rank = FP8D_MAX_RANK,
                                 .max_name = FP8D_MAX_NAME,
                                 .region = find_region,
                                 .memory = give_memory,
                                 .context = &held};
  fp8_arena arena = {0};
  Fp8d__V1__Batch *batch;
  proto_decoded decoded;
  fp8d_error error;
  if (proto_message_unpack(&fp8d__v1__batch__descriptor, bytes, size, &arena, &batch, &error) ||
      proto_decode_batch(batch, &decoder, &arena, &decoded, &error)) {
    check_message(&error);
  } else {
    proto_cursor inputs = proto_cursor_of(&decoded.inputs);
    proto_cursor outputs = proto_cursor_of(&decoded.outputs);
    proto_cursor_write(&inputs, batch->data.data, batch->data.len);
    if (inputs.left != batch->streamed) abort();
    run(&decoded);
    proto_cursor_read(&outputs, output, outputs.left);
  }
  fp8_arena_free(&arena);
  free(held.region);
  free(held.memory);
  return 0;
}
