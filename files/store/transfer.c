#include "files/store/transfer.h"

#include <stdlib.h>

#include "files/writer.h"

enum { BATCH_OPS = 1024 };

struct store_pending_write {
  struct store_pending_write *next;
  file_entry entry;
  int64_t offset, bytes;
  const void *data;
};

fp8d_status store_transfer_flush(store_transfer *transfer) {
  const store_runner *runner = transfer->runner;
  fp8d_status status = FP8D_OK;
  if (transfer->count)
    status = runner->run(runner->context, transfer->ops, transfer->count, NULL, transfer->error);
  for (const struct store_pending_write *write = transfer->writes; write && !status;
       write = write->next)
    status =
        file_entry_write(&write->entry, write->offset, write->data, write->bytes, transfer->error);
  fp8_arena_reset(&transfer->arena);
  *transfer = (store_transfer){runner, transfer->error, transfer->window, transfer->arena,
                               .batches_run = transfer->batches_run + !status};
  return status;
}

void store_transfer_free(store_transfer *transfer) {
  fp8_arena_free(&transfer->arena);
  free(transfer->window);
}

fp8d_status store_transfer_reserve(store_transfer *transfer, size_t ops, int64_t bytes) {
  if (transfer->count + ops <= BATCH_OPS && transfer->bytes + bytes <= STORE_WINDOW) return FP8D_OK;
  return store_transfer_flush(transfer);
}

fp8d_status store_transfer_add(store_transfer *transfer, const fp8d_op *op) {
  if (!transfer->ops) transfer->ops = fp8_arena_alloc(&transfer->arena, BATCH_OPS, sizeof *op);
  const fp8d_op *copy = fp8_ops_copy(op, 1, &transfer->arena);
  if (!transfer->ops || !copy) return fp8_fail_memory(transfer->error);
  transfer->ops[transfer->count++] = *copy;
  return FP8D_OK;
}

fp8d_status store_transfer_tensor(store_transfer *transfer, const file_entry *entry,
                                  fp8_range range, fp8d_tensor *tensor) {
  const fp8_range bytes = file_entry_byte_range(entry, range);
  const bool fits = transfer->bytes + bytes.count <= STORE_WINDOW;
  if (!transfer->window) transfer->window = malloc(STORE_WINDOW);
  if (!transfer->window) return fp8_fail_memory(transfer->error);
  void *data = fits ? transfer->window + transfer->bytes
                    : fp8_arena_alloc(&transfer->arena, (size_t)bytes.count, 1);
  struct store_pending_write *write = fp8_arena_alloc(&transfer->arena, 1, sizeof *write);
  if (!data || !write) return fp8_fail_memory(transfer->error);
  *tensor = fp8_vector(entry->dtype, range.count, data);
  *write = (struct store_pending_write){transfer->writes, *entry, bytes.first, bytes.count, data};
  transfer->bytes += write->bytes;
  if (entry->file)
    return file_entry_read(entry, write->offset, data, write->bytes, transfer->error);
  transfer->writes = write;
  return FP8D_OK;
}

static fp8d_status move_bytes(store_transfer *transfer, const char *name, fp8d_part part,
                              const file_entry *entry) {
  for (fp8_range range = {0}; range.first < entry->elements; range.first += range.count) {
    range.count = fp8_min(entry->elements - range.first, STORE_WINDOW * 8 / entry->type->bits);
    FP8_TRY(store_transfer_reserve(transfer, 1, file_entry_byte_range(entry, range).count));
    fp8d_tensor host;
    FP8_TRY(store_transfer_tensor(transfer, entry, range, &host));
    /* With a dtype and size, a name that has come to mean another tensor is refused. */
    const fp8d_tensor whole = {
        entry->dtype, 1, FP8D_RESIDENT, part, .name = name, .shape = {entry->elements}};
    const fp8d_tensor shard = fp8_tensor_narrow(&whole, range);
    const fp8d_tensor *from = entry->file ? &host : &shard;
    const fp8d_tensor *to = entry->file ? &shard : &host;
    FP8_TRY(store_transfer_add(transfer, &FP8D_OP(FP8D_OP_COPY, .x = {from, 1}, .out = {to, 1})));
  }
  return FP8D_OK;
}

static fp8d_status move_scales(store_transfer *transfer, const store_tensor *stored) {
  int64_t bytes = 0;
  for (int i = STORE_SCALE; i < STORE_ARRAYS; i++)
    if (stored->entries[i]) bytes += stored->entries[i]->bytes;
  FP8_TRY(store_transfer_reserve(transfer, 1, bytes));
  fp8d_tensor tensors[STORE_ARRAYS];
  fp8d_list lists[STORE_ARRAYS] = {0};
  for (int i = STORE_SCALE; i < STORE_ARRAYS; i++) {
    const file_entry *entry = stored->entries[i];
    if (!entry) continue;
    FP8_TRY(store_transfer_tensor(transfer, entry, (fp8_range){0, entry->elements}, &tensors[i]));
    lists[i] = (fp8d_list){&tensors[i], 1};
  }
  const fp8d_tensor storage = store_resident(stored->name, FP8D_PART_STORAGE);
  const bool loads = stored->entries[STORE_DATA]->file;
  fp8d_op op = loads ? FP8D_OP(FP8D_OP_WRITE, .out = {&storage, 1}, .scale = lists[STORE_SCALE])
                     : FP8D_OP(FP8D_OP_READ, .x = {&storage, 1}, .scale_out = lists[STORE_SCALE]);
  op.scale_inv = lists[STORE_SCALE_INV];
  op.global_scale_inv = lists[STORE_GLOBAL_SCALE_INV];
  return store_transfer_add(transfer, &op);
}

fp8d_status store_transfer_stored(store_transfer *transfer, const store_tensor *stored) {
  const file_entry *const *entries = stored->entries;
  FP8_TRY(move_bytes(transfer, stored->name,
                     stored->is_recipe ? FP8D_PART_HISTORY : FP8D_PART_STORAGE,
                     entries[STORE_DATA]));
  if (stored->is_recipe)
    return move_bytes(transfer, stored->name, FP8D_PART_SCALE, entries[STORE_SCALE]);
  return entries[STORE_SCALE_INV] ? move_scales(transfer, stored) : FP8D_OK;
}
