#include "client/lib/remote/piece.h"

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

static bool is_merged(const fp8_operand *operand) {
  return has_access(operand, FP8_RAISE) || has_access(operand, FP8_ADD);
}

bool client_piece_merges(const fp8d_op *primitive) {
  const fp8_op_info *info = fp8_op_info_of(primitive->kind);
  for (const fp8_operand *operand = info->operands; operand < info->operands + info->operand_count;
       operand++)
    if (is_merged(operand) && fp8_op_list(primitive, operand->role)->count) return true;
  return false;
}

/* A tensor with a transposed output stays whole, since every slice would write all over that. */
static bool keeps_tensors_whole(const fp8d_op *primitive) { return primitive->transposed.count; }

static int64_t bytes_to_move(const fp8_task *slice) {
  const fp8_op_info *info = fp8_op_info_of(slice->op->kind);
  int64_t bytes = ENTRY_BYTES;
  for (size_t i = 0; i < info->operand_count; i++)
    bytes += fp8_task_extent(slice, &info->operands[i]);
  return bytes;
}

/* Takes slices until the next would pass `bytes`. */
static size_t take_entries(fp8_slicer *slicer, int64_t bytes, entry *entries) {
  const fp8d_op *primitive = slicer->maker.op;
  /* Each grain of a sum is an entry, so that the client can add them in order. */
  const bool sums = primitive->kind == FP8D_OP_SUM || primitive->stats.count;
  size_t count = 0;
  while (count < MAX_ENTRIES && fp8_slicer_has_work(slicer)) {
    const fp8_slicer_position before = slicer->at;
    int64_t allowance = sums ? 0 : bytes;
    if (keeps_tensors_whole(primitive)) allowance = INT64_MAX;
    fp8_task slice;
    fp8_slicer_take(slicer, bytes_to_move, &allowance, &slice, 1);
    bytes -= bytes_to_move(&slice);
    if (count && bytes < 0) {
      slicer->at = before;
      break;
    }
    entries[count++] = (entry){before.index, slice.range};
    if (slicer->at.done && !sums) break;
  }
  return count;
}

/* The part of an operand that one entry uses, in the caller's memory. */
static fp8d_tensor part_of(const fp8d_op *op, const fp8_operand *operand, entry part) {
  const fp8d_tensor *x = &op->x.tensors[part.index];
  const fp8d_tensor whole = fp8_operand_entry(op, operand, part.index);
  if (fp8_tensor_is_none(&whole) || operand->form == FP8_FORM_TRANSPOSED ||
      operand->form == FP8_FORM_SWIZZLED)
    return whole;
  if (operand->form == FP8_FORM_LIKE_X) {
    fp8d_tensor like = *x;
    like.dtype = whole.dtype;
    like.data = whole.data;
    if (part.range.count == fp8_tensor_range(x).count) return like;
    return fp8_tensor_narrow(&like, part.range);
  }
  if (operand->form == FP8_FORM_GROUPS) {
    const int64_t skipped = (part.range.first - fp8_tensor_range(x).first) / FP8_MOMENT_GROUP;
    return fp8_vector(whole.dtype, part.range.count / FP8_MOMENT_GROUP,
                      (char *)whole.data + skipped);
  }
  const fp8d_tile tile = fp8_operand_tile(op, operand);
  if (operand->form == FP8_FORM_TILED && !fp8_tile_is_tensor(tile)) {
    const fp8_grid grid = fp8_grid_of(x, tile);
    return fp8_tensor_narrow(&whole, fp8_tile_span(&grid, part.range));
  }
  return fp8_vector(whole.dtype, fp8_tensor_range(&whole).count, whole.data);
}

/* Points the tensors at one run of private memory, in their order. */
static bool make_private(client_piece *piece, const fp8_operand *operand, fp8d_tensor *tensors,
                         size_t count, fp8_arena *arena) {
  int64_t bytes = 0;
  for (size_t i = 0; i < count; i++) bytes += fp8_tensor_bytes(&tensors[i]);
  char *copy = fp8_arena_alloc(arena, (size_t)bytes, 1);
  if (!copy) return false;
  const bool carries_sum = keeps_tensors_whole(&piece->op) && has_access(operand, FP8_ADD);
  for (size_t i = 0; i < count; i++) {
    if (fp8_tensor_is_none(&tensors[i])) continue;
    client_merge *merge = &piece->merges[piece->merge_count++];
    *merge = (client_merge){tensors[i], copy, operand, carries_sum};
    client_merge_seed(merge);
    tensors[i].data = copy;
    copy += fp8_tensor_bytes(&tensors[i]);
  }
  return true;
}

static bool fill_list(client_piece *piece, const fp8d_op *primitive, const fp8_operand *operand,
                      const entry *entries, size_t count, fp8_arena *arena) {
  if (operand->form == FP8_FORM_ONE) count = 1;
  fp8d_tensor *tensors = fp8_arena_alloc(arena, count, sizeof *tensors);
  if (!tensors) return false;
  for (size_t i = 0; i < count; i++) tensors[i] = part_of(primitive, operand, entries[i]);
  if (is_merged(operand) && !make_private(piece, operand, tensors, count, arena)) return false;
  if (operand->form == FP8_FORM_PACKED) {
    /* A primitive's packed lists are sums, so their private copies lie side by side. */
    tensors[0].shape[0] *= (int64_t)count;
    count = 1;
  }
  *fp8_op_list(&piece->op, operand->role) = (fp8d_list){tensors, count};
  return true;
}

/* Returns false if memory runs out. */
static bool cut_lists(client_piece *piece, fp8_slicer *slicer, int64_t bytes, fp8_arena *arena) {
  const fp8d_op *primitive = slicer->maker.op;
  const fp8_op_info *info = fp8_op_info_of(primitive->kind);
  entry *entries = fp8_arena_alloc(arena, MAX_ENTRIES, sizeof *entries);
  if (!entries) return false;
  const size_t count = take_entries(slicer, bytes, entries);
  size_t merged = 0;
  for (size_t i = 0; i < info->operand_count; i++) merged += is_merged(&info->operands[i]);
  piece->merges = fp8_arena_alloc(arena, merged * count, sizeof *piece->merges);
  if (!piece->merges) return false;
  for (const fp8_operand *operand = info->operands; operand < info->operands + info->operand_count;
       operand++)
    if (fp8_op_list(primitive, operand->role)->count &&
        !fill_list(piece, primitive, operand, entries, count, arena))
      return false;
  return true;
}

fp8d_status client_piece_cut(client_piece *piece, fp8_slicer *slicer, int64_t bytes,
                             fp8_arena *arena, fp8d_error *error) {
  *piece = (client_piece){*slicer->maker.op};
  if (fp8_op_info_of(piece->op.kind)->indivisible)
    slicer->at.index++;
  else if (!cut_lists(piece, slicer, bytes, arena))
    return fp8_fail_memory(error);
  fp8_op_drop_ignored(&piece->op);
  return FP8D_OK;
}
