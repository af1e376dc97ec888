/* The records that a save writes, from the pages of FP8D_OP_DESCRIBE. They are kept as text, which
 * takes a tenth of the memory of their JSON objects. */
#pragma once

#include "files/store/store.h"

typedef struct store_listed {
  const char *name, *text;
  int64_t storage; /* its id; 0 for a recipe */
} store_listed;

typedef struct store_listing {
  fp8_arena arena;
  store_listed *names; /* recipes first, then each storage's views */
  size_t count, capacity, next;
  size_t bytes; /* of all texts */
} store_listing;

/* Fills a zeroed listing, with `names` as for store_save. */
fp8d_status store_listing_read(store_listing *listing, const store_runner *runner,
                               const char *const *names, size_t count, fp8d_error *error);
void store_listing_free(store_listing *listing);

/* While next < count: a new record of the next recipe, or of the next storage with its "views".
 * NULL if memory runs out. */
json_t *store_listing_take(store_listing *listing);
