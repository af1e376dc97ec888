/* What a tenant keeps: names refer to views, views share storage, and storage owns buffers. */
#pragma once

#include <pthread.h>
#include <stdatomic.h>

#include "core/backend.h"
#include "core/scheme.h"
#include "engine/resident/claim.h"
#include "engine/resident/quota.h"

typedef enum resident_use {
  RESIDENT_USE_TENSOR,
  RESIDENT_USE_TRANSPOSE,
  RESIDENT_USE_RECIPE,
  RESIDENT_USE_COUNT
} resident_use;

typedef struct resident_state {
  fp8_backend *backend;
  resident_quota quota;
  atomic_llong bytes[RESIDENT_USE_COUNT];
  atomic_llong tensors, recipes, leased_names;
  atomic_llong last_changes[RESIDENT_CHANGE_KINDS]; /* the serial of the last batch of each kind */

  pthread_mutex_t planning; /* guards the next three, and all of a storage but its holds */
  void *names;              /* a tsearch tree of resident_name */
  int64_t name_bytes;       /* bookkeeping counts against the limit too */
  int64_t serial;
  pthread_mutex_t holding; /* guards every storage's holds and its fields from `unfilled` on */
} resident_state;

typedef struct resident_buffer {
  resident_state *state;
  resident_use use;
  fp8d_tensor tensor;
  void *copy; /* on the GPU, while the state moves there */
} resident_buffer;

typedef struct resident_view {
  struct resident_storage *storage;
  fp8d_tensor tensor; /* points into the storage's data */
  bool scaled;        /* it means its codes times the storage's scales */
  int64_t name_bytes;
  uint64_t lease; /* that its name belongs to, or 0 */
} resident_view;

/* What a quantized tensor was created with. */
typedef struct resident_settings {
  fp8_scheme scheme;
  fp8d_dtype nominal; /* the float dtype that it stands for */
  const char *recipe; /* the name of one that gives its scale, or NULL */
  int64_t slot;
} resident_settings;

typedef struct resident_recipe {
  int64_t slots, backward_slots, history;
  fp8d_dtype format, backward_format;
  int32_t margin;
  uint32_t options;
  float epsilon;
} resident_recipe;

/* A plain tensor has data alone. A quantized tensor has the parts of its scheme: codes as data,
 * its scales, and perhaps both transposes. A recipe has its history as data, scale and
 * maxima. */
typedef struct resident_storage {
  resident_state *state;
  atomic_int references; /* views and holds */
  int64_t id;
  int64_t version; /* changes with every batch that writes it */
  resident_buffer *data, *scale, *scale_inv, *global_scale_inv;
  resident_buffer *transposed, *transposed_scale_inv, *maxima;
  resident_view whole;
  resident_settings settings;
  resident_recipe recipe;
  int64_t bound_names; /* of a recipe: the names of tensors that take their scale from it */
  bool is_leased;      /* every name that it has had was */
  bool is_fresh;       /* a recipe whose scales nothing has set since it was created or reset */

  struct resident_hold *last_hold;
  /* So that planning finds them at once: the claim that last held it, with that hold, and the
   * groups in which it was last written. */
  int64_t claim_serial, groups_serial;
  struct resident_hold *claim_hold;

  bool unfilled;   /* the batch that was to fill it failed */
  bool is_spoiled; /* it was written from inputs that their client never finished */
  /* The last change that an ordered job made from device tensors, and whose that was. */
  int64_t ordered_change;
  const void *ordered_writer;
  bool has_had_other_writers;
} resident_storage;

typedef struct resident_name {
  const char *text;
  resident_view *view; /* NULL only within a transaction */
  struct resident_name *next_touched;
  bool touched;
} resident_name;

static inline bool resident_is_recipe(const resident_storage *storage) {
  return storage->maxima != NULL;
}

static inline size_t resident_allocated_bytes(const fp8d_tensor *tensor) {
  return (size_t)fp8_max(fp8_tensor_bytes(tensor), 1);
}

/* Of all uses together. */
int64_t resident_buffer_bytes(const resident_state *state);

/* Counts that many more bytes of names, or fewer, if the quota allows it. */
fp8d_status resident_count_name_bytes(resident_state *state, int64_t more, fp8d_error *error);

/* Uninitialized memory for a part of an FP8 tensor. */
fp8d_status resident_part_new(const resident_storage *storage, fp8_scheme_part part,
                              resident_buffer **buffer, fp8d_error *error);
void resident_buffer_free(void *buffer);

/* With one reference, and uninitialized buffers. `settings` is NULL for a plain tensor. */
fp8d_status resident_storage_new(resident_state *state, const fp8d_tensor *like,
                                 const resident_settings *settings, resident_storage **storage,
                                 fp8d_error *error);
fp8d_status resident_storage_new_recipe(resident_state *state, const resident_recipe *recipe,
                                        resident_storage **storage, fp8d_error *error);
void resident_storage_release(resident_storage *storage);

/* A copy of `like` that can stand under `name`. */
fp8d_status resident_view_new(const resident_view *like, const char *name, uint64_t lease,
                              resident_view **view, fp8d_error *error);
void resident_view_free(void *view);

/* The part of a storage's data that `tensor`, a pointer into it, holds. For storage of codes. */
fp8d_tensor resident_storage_shard(const resident_storage *storage, const fp8d_tensor *tensor);

/* A scaled view's own part of one of its storage's scale buffers, in the view's scale shape. */
fp8d_tensor resident_view_scales(const resident_view *view, const resident_buffer *scales);
