#include "proto/layout.h"

#include <stdlib.h>

#include "core/validate.h"

/* One tensor's addresses. Of the uses that cover a byte, the one with the least `order` decides
 * whether the old content is needed: an operation reads before it writes. */
typedef struct use {
  char *start, *end;
  uint32_t order; /* twice the operation's index, plus 1 if it only writes */
  bool writes;
} use;

typedef struct use_heap {
  const use **items;
  size_t count;
} use_heap;

static void heap_push(use_heap *heap, const use *item) {
  size_t at = heap->count++;
  for (; at > 0 && heap->items[(at - 1) / 2]->order > item->order; at = (at - 1) / 2)
    heap->items[at] = heap->items[(at - 1) / 2];
  heap->items[at] = item;
}

static void heap_pop(use_heap *heap) {
  const use *last = heap->items[--heap->count];
  size_t at = 0;
  for (size_t child; (child = 2 * at + 1) < heap->count; at = child) {
    if (child + 1 < heap->count && heap->items[child + 1]->order < heap->items[child]->order)
      child++;
    if (heap->items[child]->order >= last->order) break;
    heap->items[at] = heap->items[child];
  }
  heap->items[at] = last;
}

static size_t count_tensors(const fp8d_op *ops, size_t count) {
  size_t tensors = 0;
  for (size_t i = 0; i < count; i++)
    for (fp8_role role = 0; role < FP8_ROLE_COUNT; role++)
      tensors += fp8_op_list(&ops[i], role)->count;
  return tensors;
}

static size_t collect_uses(const fp8d_op *op, size_t index, const proto_locator *locator, use *uses,
                           bool *writes_shared) {
  const fp8_op_info *info = fp8_op_info_of(op->kind);
  size_t count = 0;
  for (size_t i = 0; i < info->operand_count; i++) {
    const fp8d_list *list = fp8_op_list(op, info->operands[i].role);
    if (!list->count) continue;
    const uint8_t access = fp8_operand_access(op, &info->operands[i]);
    const uint32_t order = 2 * (uint32_t)index + (access == FP8_WRITE);
    for (const fp8d_tensor *tensor = list->tensors; tensor < list->tensors + list->count;
         tensor++) {
      const bool writes = access & FP8_WRITE;
      if (tensor->place == FP8D_DEVICE) *writes_shared |= writes;
      if (tensor->place != FP8D_HOST || fp8_tensor_is_none(tensor)) continue;
      const int64_t bytes = fp8_tensor_bytes(tensor);
      uint64_t offset;
      if (!bytes) continue;
      if (locator && locator->find(locator->context, tensor, &offset))
        *writes_shared |= writes;
      else
        uses[count++] = (use){tensor->data, (char *)tensor->data + bytes, order, writes};
    }
  }
  return count;
}

static int compare_starts(const void *a, const void *b) {
  const char *left = ((const use *)a)->start;
  const char *right = ((const use *)b)->start;
  return (left > right) - (left < right);
}

/* Adds addresses that start at or after those added before, merging what touches. */
static void add_range(proto_extents *extents, char *start, const char *end) {
  proto_extent *last = extents->count ? &extents->items[extents->count - 1] : NULL;
  if (!last || start > last->data + last->size) {
    last = &extents->items[extents->count++];
    *last = (proto_extent){.data = start};
  }
  if (end <= last->data + last->size) return;
  extents->bytes += (uint64_t)(end - last->data) - last->size;
  last->size = (uint64_t)(end - last->data);
}

/* Sweeps the addresses, with the uses that cover the present one in `heap`. */
static void find_inputs(const use *uses, size_t count, use_heap *heap, proto_extents *inputs) {
  char *at = NULL;
  for (size_t next = 0; next < count || heap->count;) {
    if (!heap->count) at = uses[next].start;
    while (next < count && uses[next].start == at) heap_push(heap, &uses[next++]);
    const use *first = heap->items[0];
    char *end = next < count && uses[next].start < first->end ? uses[next].start : first->end;
    if (first->order % 2 == 0) add_range(inputs, at, end);
    at = end;
    while (heap->count && heap->items[0]->end <= at) heap_pop(heap);
  }
}

/* A block keeps its alignment up to 16 bytes, and a large one starts a cache line. */
static void place_blocks(proto_layout *layout) {
  for (size_t i = 0; i < layout->blocks.count; i++) {
    proto_extent *block = &layout->blocks.items[i];
    const uint64_t step = block->size >= 256 ? 64 : 16;
    block->offset = (layout->size + step - 1) / step * step + (uintptr_t)block->data % 16;
    layout->size = block->offset + block->size;
  }
}

static void place_within(const proto_extents *blocks, proto_extents *extents) {
  const proto_extent *block = blocks->items;
  for (size_t i = 0; i < extents->count; i++) {
    proto_extent *extent = &extents->items[i];
    while (extent->data >= block->data + block->size) block++;
    extent->offset = block->offset + (uint64_t)(extent->data - block->data);
  }
}

fp8d_status proto_layout_batch(const fp8d_op *ops, size_t count, const proto_locator *locator,
                               fp8_arena *arena, proto_layout *layout, fp8d_error *error) {
  *layout = (proto_layout){0};
  use *uses = fp8_arena_alloc(arena, count_tensors(ops, count), sizeof *uses);
  if (!uses) return fp8_fail_memory(error);
  size_t used = 0;
  for (size_t i = 0; i < count; i++)
    used += collect_uses(&ops[i], i, locator, uses + used, &layout->writes_shared);
  if (!used) return FP8D_OK;
  qsort(uses, used, sizeof *uses, compare_starts);

  /* Each edge of an extent is the edge of a use, so no list is longer than that of uses. */
  proto_extent *items = fp8_arena_alloc(arena, 3 * used, sizeof *items);
  use_heap heap = {fp8_arena_alloc(arena, used, sizeof(const use *)), 0};
  if (!items || !heap.items) return fp8_fail_memory(error);
  layout->blocks.items = items;
  layout->inputs.items = items + used;
  layout->outputs.items = items + 2 * used;
  for (size_t i = 0; i < used; i++) {
    add_range(&layout->blocks, uses[i].start, uses[i].end);
    if (uses[i].writes) add_range(&layout->outputs, uses[i].start, uses[i].end);
  }
  find_inputs(uses, used, &heap, &layout->inputs);
  place_blocks(layout);
  place_within(&layout->blocks, &layout->inputs);
  place_within(&layout->blocks, &layout->outputs);
  return FP8D_OK;
}

uint64_t proto_layout_offset(const proto_layout *layout, const void *data) {
  const proto_extent *block = layout->blocks.items;
  for (size_t count = layout->blocks.count; count > 1; count -= count / 2)
    if (block[count / 2].data <= (const char *)data) block += count / 2;
  return block->offset + (uint64_t)((const char *)data - block->data);
}

bool proto_extents_overlap(const proto_extents *a, const proto_extents *b) {
  for (size_t i = 0, j = 0; i < a->count && j < b->count;) {
    const proto_extent *left = &a->items[i];
    const proto_extent *right = &b->items[j];
    if (left->data + left->size <= right->data)
      i++;
    else if (right->data + right->size <= left->data)
      j++;
    else
      return true;
  }
  return false;
}

static bool overlaps(const proto_extents *extents, const fp8d_tensor *tensor) {
  if (tensor->place != FP8D_HOST || fp8_tensor_is_none(tensor)) return false;
  const uintptr_t start = (uintptr_t)tensor->data;
  const uintptr_t end = start + (uintptr_t)fp8_tensor_bytes(tensor);
  /* Only the last extent that starts before the tensor's end can reach into the tensor. */
  const proto_extent *last = extents->items;
  for (size_t count = extents->count; count > 1; count -= count / 2)
    if ((uintptr_t)last[count / 2].data < end) last += count / 2;
  return start < end && (uintptr_t)last->data < end && start < (uintptr_t)last->data + last->size;
}

static fp8d_status check_op_writes(const fp8d_op *op, const proto_extents *inputs,
                                   fp8d_error *error) {
  const fp8_op_info *info = fp8_op_info_of(op->kind);
  for (size_t i = 0; i < info->operand_count; i++) {
    const fp8_operand *operand = &info->operands[i];
    const fp8d_list *list = fp8_op_list(op, operand->role);
    if (!list->count || !(fp8_operand_access(op, operand) & FP8_WRITE)) continue;
    for (size_t k = 0; k < list->count; k++)
      if (overlaps(inputs, &list->tensors[k]))
        return fp8_fail(error, FP8D_INVALID,
                        "%s: tensor %zu is written in place, so its result would not come back: "
                        "name the batch's `inputs` and `outputs` extents",
                        fp8_role_name(operand->role), k);
  }
  return FP8D_OK;
}

fp8d_status proto_check_inputs_unwritten(const fp8d_op *ops, size_t count,
                                         const proto_extents *inputs, fp8d_error *error) {
  for (size_t i = 0; inputs->count && i < count; i++) {
    const fp8d_status status = check_op_writes(&ops[i], inputs, error);
    if (status == FP8D_OK) continue;
    fp8_error_name_op(error, ops, i);
    return status;
  }
  return FP8D_OK;
}

size_t proto_cursor_next(proto_cursor *cursor, size_t limit, char **data) {
  if (!cursor->left) return 0;
  const uint64_t rest = cursor->extent->size - cursor->used;
  const size_t size = rest < limit ? rest : limit;
  *data = cursor->extent->data + cursor->used;
  cursor->left -= size;
  cursor->used += size;
  if (size == rest) *cursor = (proto_cursor){cursor->extent + 1, 0, cursor->left};
  return size;
}

void proto_cursor_read(proto_cursor *cursor, void *to, size_t size) {
  char *data;
  for (size_t at = 0, run; (run = proto_cursor_next(cursor, size - at, &data)) > 0; at += run)
    memcpy((char *)to + at, data, run);
}

void proto_cursor_write(proto_cursor *cursor, const void *from, size_t size) {
  char *data;
  for (size_t at = 0, run; (run = proto_cursor_next(cursor, size - at, &data)) > 0; at += run)
    memcpy(data, (const char *)from + at, run);
}
