/* Moves a tenant's state from the host to a GPU. All of it is copied before anything changes. */
#include "engine/resident/state.h"
#include "engine/resident/transaction.h"

typedef struct move {
  fp8_backend *from, *to;
  resident_upload *upload;
  fp8d_status status;
  fp8d_error *error;
} move;

/* Views share storage, so `act` may meet a buffer more than once. */
static void each_buffer(move *self, const resident_storage *storage,
                        void (*act)(move *self, resident_buffer *buffer)) {
  resident_buffer *const buffers[] = {storage->data,
                                      storage->scale,
                                      storage->scale_inv,
                                      storage->maxima,
                                      storage->transposed,
                                      storage->transposed_scale_inv,
                                      storage->global_scale_inv};
  for (size_t i = 0; i < sizeof buffers / sizeof(resident_buffer *); i++)
    if (buffers[i]) act(self, buffers[i]);
}

static void copy_buffer(move *self, resident_buffer *buffer) {
  if (self->status || buffer->copy) return;
  const size_t bytes = resident_allocated_bytes(&buffer->tensor);
  void *copy;
  self->status = self->to->methods->alloc(self->to, bytes, &copy, self->error);
  if (self->status) return;
  buffer->copy = copy;
  self->status = self->upload(copy, buffer->tensor.data, bytes, self->error);
}

/* Keeps the copy if all were made, and otherwise the original. */
static void settle_buffer(move *self, resident_buffer *buffer) {
  if (!buffer->copy) return;
  const size_t bytes = resident_allocated_bytes(&buffer->tensor);
  if (self->status) {
    self->to->methods->free(self->to, buffer->copy, bytes);
  } else {
    self->from->methods->free(self->from, buffer->tensor.data, bytes);
    buffer->tensor.data = buffer->copy;
    buffer->tensor.place = self->to->place;
  }
  buffer->copy = NULL;
}

static void copy_view(move *self, resident_view *view) {
  each_buffer(self, view->storage, copy_buffer);
}

static void point_at_copy(move *self, resident_view *view) {
  const resident_buffer *data = view->storage->data;
  view->tensor.data = (char *)data->copy + ((char *)view->tensor.data - (char *)data->tensor.data);
  view->tensor.place = self->to->place;
}

static void settle_view(move *self, resident_view *view) {
  resident_storage *storage = view->storage;
  each_buffer(self, storage, settle_buffer);
  storage->whole.tensor.data = storage->data->tensor.data;
  storage->whole.tensor.place = storage->data->tensor.place;
}

static void each_view(resident_state *state, move *self, void (*visit)(move *, resident_view *)) {
  for (const resident_name *name = resident_name_after(state, NULL); name;
       name = resident_name_after(state, name->text))
    visit(self, name->view);
}

fp8d_status resident_state_move(resident_state *state, fp8_backend *to, resident_upload *upload,
                                fp8d_error *error) {
  move self = {state->backend, to, upload, .error = error};
  each_view(state, &self, copy_view);
  if (!self.status) each_view(state, &self, point_at_copy);
  each_view(state, &self, settle_view);
  if (!self.status) state->backend = to;
  return self.status;
}
