/* Finds an output that shares memory with another operand of its operation. */
#include "core/validate.h"

typedef struct span {
  uintptr_t start, end;
  uint32_t index;
  uint8_t role, access;
} span;

static size_t run_end(const span *spans, size_t at, size_t count) {
  while (++at < count && spans[at - 1].start <= spans[at].start) continue;
  return at < count ? at : count;
}

/* A merge sort of the runs that are there: lists are mostly in address order already, which makes
 * this many times quicker than qsort. Returns whichever array holds the result. */
static span *sort_spans(span *spans, span *spare, size_t count) {
  while (run_end(spans, 0, count) < count) {
    for (size_t left = 0, out = 0; left < count; left = out) {
      const size_t middle = run_end(spans, left, count);
      const size_t end = run_end(spans, middle, count);
      for (size_t right = middle; out < end; out++) {
        const bool from_left =
            right == end || (left < middle && spans[left].start <= spans[right].start);
        spare[out] = spans[from_left ? left++ : right++];
      }
    }
    span *sorted = spare;
    spare = spans;
    spans = sorted;
  }
  return spans;
}

static bool is_own_output(const fp8d_op *op, size_t index) {
  const fp8d_tensor *x = &op->x.tensors[index];
  const fp8d_tensor *out = &op->out.tensors[index];
  return x->data == out->data && fp8_dtype_bytes(x->dtype) == fp8_dtype_bytes(out->dtype);
}

/* What a list's spans look like together. */
typedef struct hull {
  uintptr_t start, end;
  bool writes, apart; /* apart: each span lies wholly after the one before it */
} hull;

static size_t add_spans(const fp8d_op *op, const fp8_operand *operand, span *spans, hull *whole) {
  const fp8d_list list = *fp8_op_list(op, operand->role);
  const fp8d_tile tile = fp8_operand_tile(op, operand);
  const bool per_tensor = list.count == op->x.count;
  const bool tiled = per_tensor && operand->form == FP8_FORM_TILED && !fp8_tile_is_tensor(tile) &&
                     !operand->cleared;
  const bool may_be_out = operand->role == FP8_X && fp8_op_info_of(op->kind)->out_may_be_x;
  const bool may_be_ignored = per_tensor && op->kind == FP8D_OP_ADAM;
  const uint8_t role = operand->role;
  const uint8_t access = fp8_operand_access_by_options(op, operand);
  hull seen = {UINTPTR_MAX, 0, access & FP8_WRITE, true};
  size_t count = 0;
  for (size_t i = 0; i < list.count; i++) {
    if (may_be_ignored && fp8_operand_ignored(op, operand, i)) continue;
    if (may_be_out && is_own_output(op, i)) continue;
    const fp8d_tensor *tensor = &list.tensors[i];
    fp8d_tensor touched;
    if (tiled && op->x.tensors[i].is_shard) {
      touched = fp8_tensor_narrow(tensor, fp8_tensor_tiles(&op->x.tensors[i], tile));
      tensor = &touched;
    }
    const uintptr_t start = (uintptr_t)tensor->data;
    const uintptr_t end = start + (uintptr_t)fp8_tensor_bytes(tensor);
    if (end == start) continue;
    spans[count++] = (span){start, end, (uint32_t)i, role, access};
    seen.apart &= start >= seen.end;
    if (start < seen.start) seen.start = start;
    if (end > seen.end) seen.end = end;
  }
  *whole = seen;
  return count;
}

/* True for single tensors, and for lists that are each carved in order from a buffer. */
static bool hulls_rule_out_overlaps(const hull *hulls, size_t count) {
  for (const hull *a = hulls; a < hulls + count; a++) {
    if (!a->writes) continue;
    if (!a->apart) return false;
    for (const hull *b = hulls; b < hulls + count; b++)
      if (a != b && a->start < b->end && b->start < a->end) return false;
  }
  return true;
}

fp8d_status fp8_op_check_overlaps(const fp8d_op *op, fp8_arena *arena, fp8d_error *error) {
  const fp8_op_info *info = fp8_op_info_of(op->kind);
  const fp8_operand *given[FP8_ROLE_COUNT];
  size_t lists = 0;
  size_t most = 0;
  for (size_t i = 0; i < info->operand_count; i++) {
    const size_t tensors = fp8_op_list(op, info->operands[i].role)->count;
    if (tensors) given[lists++] = &info->operands[i];
    most += tensors;
  }
  span *spans = fp8_arena_alloc(arena, 2 * most, sizeof *spans);
  if (!spans) return fp8_fail_memory(error);
  hull hulls[FP8_ROLE_COUNT];
  size_t count = 0;
  for (size_t i = 0; i < lists; i++) count += add_spans(op, given[i], spans + count, &hulls[i]);
  if (hulls_rule_out_overlaps(hulls, lists)) return FP8D_OK;
  spans = sort_spans(spans, spans + most, count);

  span read = {0};
  span written = {0};
  for (const span *next = spans; next < spans + count; next++) {
    const bool writes = next->access & FP8_WRITE;
    const bool shared = next->access == FP8_RAISE && next->role == written.role;
    const span *other = NULL;
    if (next->start < written.end && !shared) other = &written;
    if (next->start < read.end && writes) other = &read;
    if (other)
      return fp8_fail(error, FP8D_INVALID, "%s[%u] overlaps %s[%u]", fp8_role_name(next->role),
                      next->index, fp8_role_name(other->role), other->index);
    span *furthest = writes ? &written : &read;
    if (next->end > furthest->end) *furthest = *next;
  }
  return FP8D_OK;
}
