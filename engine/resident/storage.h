/* What a tenant keeps: names refer to views, views share storage, and storage owns buffers. */
#pragma once

#include <pthread.h>
#include <stdatomic.h>

#include "engine/state.h"

typedef enum fp8_use { FP8_USE_TENSOR, FP8_USE_TRANSPOSE, FP8_USE_RECIPE, FP8_USE_COUNT } fp8_use;

struct fp8_state {
  fp8_backend *backend;
  int64_t limit;
  atomic_llong bytes[FP8_USE_COUNT];
  atomic_llong tensors, recipes;

  pthread_mutex_t planning; /* guards the next three, and all of a storage but its holds */
  void *names;              /* a tsearch tree of fp8_name */
  int64_t name_bytes;       /* bookkeeping counts against the limit too */
  int64_t serial;
  pthread_mutex_t holding; /* guards every storage's holds and `unfilled` */
};

typedef struct fp8_buffer {
  fp8_state *state;
  fp8_use use;
  fp8d_tensor tensor;
} fp8_buffer;

typedef struct fp8_view {
  struct fp8_storage *storage;
  fp8d_tensor tensor; /* points into the storage's data */
  bool scaled;        /* FP8 that means its codes times the storage's scales */
  int64_t name_bytes;
} fp8_view;

/* How an FP8 tensor is quantized. */
typedef struct fp8_scaling {
  fp8d_tile tile;
  uint32_t options;
  float epsilon;
  fp8d_dtype nominal;
  const char *recipe; /* a name, or NULL */
  int64_t slot;
} fp8_scaling;

typedef struct fp8_recipe {
  int64_t slots, backward_slots, history;
  fp8d_dtype format, backward_format;
  int32_t margin;
  uint32_t options;
  float epsilon;
} fp8_recipe;

/* A plain tensor has data alone. An FP8 tensor also has scale and scale_inv, and perhaps both
 * transposes. A recipe has its history as data, scale and maxima. */
typedef struct fp8_storage {
  fp8_state *state;
  atomic_int references; /* views and holds */
  int64_t id;
  int64_t version; /* changes with every batch that writes it */
  fp8_buffer *data, *scale, *scale_inv, *transposed, *transposed_scale_inv, *maxima;
  fp8_view whole;
  fp8_scaling scaling;
  fp8_recipe recipe;
  bool is_fresh; /* a recipe whose scales nothing has set since it was created or reset */

  struct fp8_hold *last_hold;
  bool unfilled; /* the batch that was to fill it failed */
  /* So that planning finds them at once: the claim that last held it, with that hold, and the
   * groups in which it was last written. */
  int64_t claim_serial, groups_serial;
  struct fp8_hold *claim_hold;
} fp8_storage;

typedef struct fp8_name {
  const char *text;
  fp8_view *view; /* NULL only within a transaction */
  struct fp8_name *next_touched;
  bool touched;
} fp8_name;

static inline bool fp8_is_recipe(const fp8_storage *storage) { return storage->maxima != NULL; }

/* Fails unless the tenant may have that many more bytes. */
fp8d_status fp8_check_resident_limit(fp8_state *state, int64_t bytes, fp8d_error *error);

/* Uninitialized memory for the dtype and shape of `like`. */
fp8d_status fp8_buffer_new(fp8_state *state, fp8_use use, const fp8d_tensor *like,
                           fp8_buffer **buffer, fp8d_error *error);
void fp8_buffer_free(void *buffer);

/* With one reference, and uninitialized buffers. `scaling` is NULL for a plain tensor. */
fp8d_status fp8_storage_new(fp8_state *state, const fp8d_tensor *like, const fp8_scaling *scaling,
                            fp8_storage **storage, fp8d_error *error);
fp8d_status fp8_storage_new_recipe(fp8_state *state, const fp8_recipe *recipe,
                                   fp8_storage **storage, fp8d_error *error);
void fp8_storage_release(fp8_storage *storage);

/* A copy of `like` that can stand under `name`. */
fp8d_status fp8_view_new(const fp8_view *like, const char *name, fp8_view **view,
                         fp8d_error *error);
void fp8_view_free(void *view);

/* The part of a storage's data that `tensor`, a pointer into it, holds. For storage of bytes. */
fp8d_tensor fp8_storage_shard(const fp8_storage *storage, const fp8d_tensor *tensor);

/* A scaled view's own part of one of its storage's scale buffers, in the view's scale shape. */
fp8d_tensor fp8_view_scales(const fp8_view *view, const fp8_buffer *scales);
