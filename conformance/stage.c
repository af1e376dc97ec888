#include "conformance/stage.h"

#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>
#include <unistd.h>

enum { MOST_GUARD_PAGES = 64, LEAST_CAPACITY = 1 << 20, LARGEST_KEPT = 256 << 20 };

static int64_t round_up(int64_t value, int64_t unit) { return fp8_ceil_div(value, unit) * unit; }

static int64_t page_size(void) { return sysconf(_SC_PAGESIZE); }

/* Gives every buffer its offset, in order. A temporary takes no room. */
static void lay_out(conf_stage *stage, conf_fixture *fixture) {
  const int layout = fixture->spec.layout;
  const int64_t page = page_size(), gap = fixture->buffer_count > 1000 ? 1 : 128;
  stage->guarded = layout >= CONF_AFTER_GUARD_PAGE && !stage->target->alloc ? MOST_GUARD_PAGES : 0;
  int64_t end = 0;
  for (int i = 1; i < fixture->buffer_count; i++) {
    conf_buffer *buffer = &fixture->buffers[i];
    if (buffer->temp) continue;
    if (i >= stage->guarded)
      buffer->offset = round_up(end + gap, 64) + buffer->skew;
    else if (layout == CONF_AFTER_GUARD_PAGE)
      buffer->offset = round_up(end + gap, page) + page;
    else
      buffer->offset = round_up(end + gap + buffer->bytes, page) - buffer->bytes;
    end = buffer->offset + buffer->bytes;
    if (i < stage->guarded && layout == CONF_BEFORE_GUARD_PAGE) end += page;
  }
  stage->used = end + 128;
}

static fp8d_status protect(const conf_stage *stage, int64_t offset, int64_t bytes, int access,
                           fp8d_error *error) {
  if (mprotect(stage->memory + offset, (size_t)bytes, access) == 0) return FP8D_OK;
  return fp8_fail(error, FP8D_NO_MEMORY, "cannot change a guard page: %m");
}

static fp8d_status raise_guard_pages(const conf_stage *stage, const conf_fixture *fixture,
                                     fp8d_error *error) {
  for (int i = 1; i < fp8_min(stage->guarded, fixture->buffer_count); i++) {
    const conf_buffer *buffer = &fixture->buffers[i];
    const int64_t distance =
        fixture->spec.layout == CONF_AFTER_GUARD_PAGE ? -page_size() : buffer->bytes;
    if (!buffer->temp)
      FP8_TRY(protect(stage, buffer->offset + distance, page_size(), PROT_NONE, error));
  }
  return FP8D_OK;
}

void conf_stage_free(conf_stage *stage) {
  const conf_target *target = stage->target;
  if (stage->image != stage->memory) free(stage->image);
  if (stage->memory && target->alloc) target->free(target->context, stage->memory);
  if (stage->memory && !target->alloc) munmap(stage->memory, (size_t)stage->capacity);
  stage->memory = stage->image = NULL;
  stage->capacity = 0;
}

static fp8d_status reserve(conf_stage *stage, fp8d_error *error) {
  const conf_target *target = stage->target;
  if (stage->used <= stage->capacity && stage->capacity <= LARGEST_KEPT) return FP8D_OK;
  conf_stage_free(stage);
  const size_t bytes = (size_t)round_up(stage->used, LEAST_CAPACITY);
  void *memory;
  if (target->alloc) {
    FP8_TRY(target->alloc(target->context, bytes, &memory, error));
  } else {
    memory = mmap(NULL, bytes, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
    if (memory == MAP_FAILED) return fp8_fail_memory(error);
  }
  stage->memory = memory;
  stage->capacity = (int64_t)bytes;
  stage->image = target->upload ? malloc(bytes) : memory;
  return stage->image ? FP8D_OK : fp8_fail_memory(error);
}

static void paint(const conf_stage *stage, const conf_fixture *fixture) {
  int64_t end = 0;
  for (int i = 1; i < fixture->buffer_count; i++) {
    const conf_buffer *buffer = &fixture->buffers[i];
    if (buffer->temp) continue;
    memset(stage->image + end, CONF_GUARD_BYTE, (size_t)(buffer->offset - end));
    memcpy(stage->image + buffer->offset, buffer->data, (size_t)buffer->bytes);
    end = buffer->offset + buffer->bytes;
  }
  memset(stage->image + end, CONF_GUARD_BYTE, (size_t)(stage->used - end));
}

static void relocate(const conf_stage *stage, const conf_fixture *fixture, fp8d_tensor *tensor) {
  if (fp8_tensor_is_none(tensor) || tensor->place == FP8D_RESIDENT) return;
  const conf_buffer *buffer = conf_fixture_buffer(fixture, tensor);
  char *address = stage->memory + buffer->offset + ((char *)tensor->data - buffer->data);
  /* Callers often have no address for an empty tensor. */
  const bool absent = buffer->temp || (buffer->bytes == 0 && tensor->temp % 2);
  tensor->data = absent ? NULL : address;
  tensor->place = buffer->temp ? FP8D_TEMP : stage->target->place;
  tensor->temp = (uint32_t)buffer->temp;
}

static fp8d_status relocate_op(const conf_stage *stage, conf_fixture *fixture, fp8d_op *op,
                               fp8d_error *error) {
  for (int role = 0; role < FP8_ROLE_COUNT; role++) {
    fp8d_list *list = fp8_op_list(op, role);
    if (list->count == 0) continue;
    fp8d_tensor *tensors =
        fp8_arena_copy(&fixture->arena, list->tensors, list->count, sizeof *tensors);
    if (!tensors) return fp8_fail_memory(error);
    for (size_t i = 0; i < list->count; i++) relocate(stage, fixture, &tensors[i]);
    list->tensors = tensors;
  }
  return FP8D_OK;
}

fp8d_status conf_stage_set(conf_stage *stage, conf_fixture *fixture, fp8d_op **ops, size_t *count,
                           fp8d_error *error) {
  const conf_target *target = stage->target;
  lay_out(stage, fixture);
  FP8_TRY(reserve(stage, error));
  paint(stage, fixture);
  *count = 0;
  *ops = fp8_arena_alloc(&fixture->arena, (size_t)fixture->op_count, sizeof **ops);
  if (!*ops) return fp8_fail_memory(error);
  for (int i = 0; i < fixture->op_count; i++) {
    if (fixture->ops[i].side == CONF_REFERENCE_ONLY) continue;
    fp8d_op *op = &(*ops)[(*count)++];
    *op = fixture->ops[i].op;
    FP8_TRY(relocate_op(stage, fixture, op, error));
  }
  if (!target->upload) return raise_guard_pages(stage, fixture, error);
  return target->upload(target->context, stage->memory, stage->image, (size_t)stage->used, error);
}

fp8d_status conf_stage_fetch(conf_stage *stage, fp8d_error *error) {
  const conf_target *target = stage->target;
  if (stage->guarded) return protect(stage, 0, stage->used, PROT_READ | PROT_WRITE, error);
  if (!target->download) return FP8D_OK;
  return target->download(target->context, stage->image, stage->memory, (size_t)stage->used, error);
}
