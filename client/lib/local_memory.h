/* Memory that a client shares with a local daemon.
 *
 * All regions are parts of one sparse memfd, so any number of them costs one descriptor. Small
 * allocations share a region. These functions need a link with no unanswered batch. */
#pragma once

#include "client/lib/local_link.h"

typedef struct fp8_local_region {
  char *data;
  size_t size;
  uint64_t offset; /* in the memfd */
  uint32_t number; /* the daemon's; 0 if it does not have the region */
  size_t used;     /* bytes given out, from the start */
  size_t live;     /* allocations that are not freed */
} fp8_local_region;

typedef struct fp8_local_memory {
  fp8_local_link *link;
  int fd; /* -1 until it is needed */
  uint64_t file_size;
  fp8_local_region **regions; /* by descending address, as mmap tends to give them */
  size_t count, capacity;
  fp8_local_region *filling; /* that takes the next small allocation */
} fp8_local_memory;

fp8d_status fp8_local_region_new(fp8_local_memory *memory, size_t size, const fp8_call *call,
                                 fp8_local_region **made, fp8d_error *error);
void fp8_local_region_free(fp8_local_memory *memory, fp8_local_region *region);

fp8d_status fp8_local_memory_alloc(fp8_local_memory *memory, size_t bytes, const fp8_call *call,
                                   void **data, fp8d_error *error);
void fp8_local_memory_free(fp8_local_memory *memory, void *data);

/* Gives every region to a new connection. One that the daemon refuses is staged from then on. */
fp8d_status fp8_local_memory_reshare(fp8_local_memory *memory, const fp8_call *call,
                                     fp8d_error *error);

/* Has the daemon release a region. If that fails the link is closed, which releases it as well. */
void fp8_local_unshare(fp8_local_link *link, uint32_t number);

/* The link must be closed. */
void fp8_local_memory_close(fp8_local_memory *memory);

/* The `find` of an fp8_locator. */
uint32_t fp8_local_memory_find(void *memory, const fp8d_tensor *tensor, uint64_t *offset);
