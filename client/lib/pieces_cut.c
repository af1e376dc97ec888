#include "client/lib/pieces_cut.h"

enum { MAX_ENTRIES = 2048, ENTRY_BYTES = 128 /* what an entry's descriptors count for */ };

typedef struct entry {
  size_t index;
  fp8_range range;
} entry;

/* A primitive accumulates, so the table's access holds. fp8_operand_access would walk the whole
 * list again for every piece. */
static bool has_access(const fp8_operand *operand, uint8_t access) {
  return (operand->access & access) == access;
}

static bool adds(const fp8d_op *op) {
  const fp8_op_info *info = fp8_op_info_of(op->kind);
  for (size_t i = 0; i < info->operand_count; i++) {
    const fp8_operand *operand = &info->operands[i];
    if (fp8_op_list(op, operand->role)->count && has_access(operand, FP8_ADD)) return true;
  }
  return false;
}

/* Moves on to a tensor with work left. Returns false if there is none. */
static bool find_work(client_cutter *cutter) {
  for (; cutter->index < cutter->primitive->x.count; cutter->index++) {
    if (cutter->started) return true;
    if (!fp8_task_of(cutter->primitive, cutter->index, &cutter->task)) continue;
    cutter->started = true;
    cutter->position = cutter->task.range.first;
    return true;
  }
  return false;
}

static int64_t bytes_of(fp8_task task, fp8_range grain) {
  const fp8_op_info *info = fp8_op_info_of(task.op->kind);
  int64_t bytes = ENTRY_BYTES;
  task.range = grain;
  for (size_t i = 0; i < info->operand_count; i++)
    bytes += fp8_task_extent(&task, &info->operands[i]);
  return bytes;
}

/* Takes grains until the next would pass `bytes`. Sums take an entry for each grain. */
static size_t take_entries(client_cutter *cutter, int64_t bytes, entry *entries) {
  const bool uncut = client_is_uncut(cutter->primitive);
  const bool joins = !adds(cutter->primitive);
  size_t count = 0;
  while (count < MAX_ENTRIES && find_work(cutter)) {
    const int64_t end = cutter->task.range.first + cutter->task.range.count;
    const int64_t cut = uncut ? end : fp8_task_next_cut(&cutter->task, cutter->position);
    const fp8_range grain = {cutter->position, cut - cutter->position};
    bytes -= bytes_of(cutter->task, grain);
    if (count && bytes < 0) break;
    if (count && joins && entries[count - 1].index == cutter->index)
      entries[count - 1].range.count += grain.count;
    else
      entries[count++] = (entry){cutter->index, grain};
    cutter->position = cut;
    if (cut == end) *cutter = (client_cutter){cutter->primitive, cutter->index + 1};
  }
  return count;
}

/* The part of an operand that one entry uses, in the caller's memory. */
static fp8d_tensor part_of(const fp8d_op *op, const fp8_operand *operand, entry part) {
  const fp8d_tensor *x = &op->x.tensors[part.index];
  const fp8d_tensor whole = fp8_operand_entry(op, operand, part.index);
  if (fp8_tensor_is_none(&whole) || operand->form == FP8_FORM_TRANSPOSED) return whole;
  if (operand->form == FP8_FORM_LIKE_X) {
    fp8d_tensor like = *x;
    like.dtype = whole.dtype;
    like.data = whole.data;
    if (part.range.count == fp8_tensor_range(x).count) return like;
    return fp8_tensor_narrow(&like, part.range);
  }
  const fp8d_tile tile = fp8_operand_tile(op, operand);
  if (operand->form == FP8_FORM_TILED && !fp8_tile_is_tensor(tile)) {
    const fp8_grid grid = fp8_grid_of(x, tile);
    return fp8_tensor_narrow(&whole, fp8_tile_span(&grid, part.range));
  }
  return fp8_vector(whole.dtype, fp8_tensor_range(&whole).count, whole.data);
}

static void widen(client_hull *hull, const fp8d_tensor *tensor) {
  const uintptr_t begin = (uintptr_t)tensor->data;
  const uintptr_t end = begin + (uintptr_t)fp8_tensor_bytes(tensor);
  if (begin == end) return;
  if (begin < hull->begin) hull->begin = begin;
  if (end > hull->end) hull->end = end;
}

/* Points the tensors at one run of private memory, in their order. */
static fp8d_status make_private(client_piece *piece, const fp8_operand *operand,
                                fp8d_tensor *tensors, size_t count, fp8d_error *error) {
  int64_t bytes = 0;
  for (size_t i = 0; i < count; i++) bytes += fp8_tensor_bytes(&tensors[i]);
  char *copy = fp8_arena_alloc(&piece->arena, (size_t)bytes, 1);
  if (!copy) return fp8_fail_memory(error);
  for (size_t i = 0; i < count; i++) {
    if (fp8_tensor_is_none(&tensors[i])) continue;
    piece->merges[piece->merge_count++] = (client_merge){tensors[i], copy, operand};
    tensors[i].data = copy;
    copy += fp8_tensor_bytes(&tensors[i]);
  }
  return FP8D_OK;
}

static fp8d_status fill_list(client_piece *piece, const fp8_operand *operand, const entry *entries,
                             size_t count, fp8d_error *error) {
  const fp8d_op *op = piece->primitive;
  if (operand->form == FP8_FORM_ONE) count = 1;
  fp8d_tensor *tensors = fp8_arena_alloc(&piece->arena, count, sizeof *tensors);
  if (!tensors) return fp8_fail_memory(error);
  client_hull *hull = &piece->hulls[piece->hull_count++];
  *hull = (client_hull){UINTPTR_MAX, 0, has_access(operand, FP8_WRITE)};
  for (size_t i = 0; i < count; i++) {
    tensors[i] = part_of(op, operand, entries[i]);
    widen(hull, &tensors[i]);
  }
  if (has_access(operand, FP8_RAISE) || has_access(operand, FP8_ADD))
    FP8_TRY(make_private(piece, operand, tensors, count, error));
  if (operand->form == FP8_FORM_PACKED) {
    /* A primitive's packed lists are sums, so their private copies lie side by side. */
    tensors[0].shape[0] *= (int64_t)count;
    count = 1;
  }
  *fp8_op_list(&piece->op, operand->role) = (fp8d_list){tensors, count};
  return FP8D_OK;
}

static fp8d_status cut_lists(client_piece *piece, client_cutter *cutter, int64_t bytes,
                             fp8d_error *error) {
  const fp8_op_info *info = fp8_op_info_of(piece->op.kind);
  entry *entries = fp8_arena_alloc(&piece->arena, MAX_ENTRIES, sizeof *entries);
  if (!entries) return fp8_fail_memory(error);
  const size_t count = take_entries(cutter, bytes, entries);
  size_t merged = 0;
  for (size_t i = 0; i < info->operand_count; i++)
    merged += (info->operands[i].access & ~FP8_UPDATE) != 0;
  piece->merges = fp8_arena_alloc(&piece->arena, (merged + 1) * count, sizeof *piece->merges);
  if (!piece->merges) return fp8_fail_memory(error);
  for (size_t i = 0; i < info->operand_count; i++)
    if (fp8_op_list(&piece->op, info->operands[i].role)->count)
      FP8_TRY(fill_list(piece, &info->operands[i], entries, count, error));
  return FP8D_OK;
}

fp8d_status client_piece_cut(client_piece *piece, client_cutter *cutter, int64_t bytes,
                             fp8d_error *error) {
  fp8_arena_reset(&piece->arena);
  piece->primitive = cutter->primitive;
  piece->op = *cutter->primitive;
  piece->batch = (client_call){.ops = &piece->op};
  piece->merge_count = piece->hull_count = 0;
  if (!find_work(cutter)) return FP8D_OK;
  if (fp8_op_info_of(piece->op.kind)->indivisible) {
    piece->hulls[piece->hull_count++] = (client_hull){0, UINTPTR_MAX, true};
    cutter->index = piece->op.x.count;
  } else {
    FP8_TRY(cut_lists(piece, cutter, bytes, error));
  }
  fp8_op_drop_ignored(&piece->op);
  piece->batch.count = 1;
  return fp8_batch_check(&piece->op, 1, &piece->batch.summary, error);
}

bool client_pieces_conflict(const client_piece *a, const client_piece *b) {
  if (a->primitive == b->primitive) return false;
  for (const client_hull *i = a->hulls; i < a->hulls + a->hull_count; i++)
    for (const client_hull *j = b->hulls; j < b->hulls + b->hull_count; j++)
      if ((i->written || j->written) && i->begin < j->end && j->begin < i->end) return true;
  return false;
}
