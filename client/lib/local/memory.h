/* Memory that a client shares with a local daemon.
 *
 * All regions are parts of one sparse memfd, so any number of them costs one descriptor. Small
 * allocations share a region. */
#pragma once

#include "client/lib/local/link.h"
#include "client/lib/pages.h"

typedef struct client_local_region {
  char *data;
  size_t size;
  uint64_t offset;     /* in the memfd */
  uint32_t number;     /* the daemon's; 0 if it does not have the region */
  size_t used;         /* bytes given out, from the start */
  size_t live;         /* allocations that are not freed */
  bool is_spare;       /* it is for a buffer, which could as well be private */
  client_pages *pages; /* of a buffer, whose owner unmaps them; else NULL */
} client_local_region;

typedef struct client_local_memory {
  client_local_link *link;
  int fd; /* -1 until it is needed */
  uint64_t file_size;
  client_local_region **regions; /* by descending address, as mmap tends to give them */
  size_t count, capacity;
  client_local_region *filling; /* that takes the next small allocation */
} client_local_memory;

/* A part of the memfd that the caller shares and keeps track of itself. */
fp8d_status client_local_region_map(client_local_memory *memory, size_t size,
                                    client_local_region *region, fp8d_error *error);
void client_local_region_unmap(const client_local_memory *memory,
                               const client_local_region *region);

/* These need a link with no unanswered batch. */
fp8d_status client_local_memory_alloc(client_local_memory *memory, size_t bytes,
                                      const client_call *call, void **data, fp8d_error *error);
/* In a region of its own, so that it shares no page. */
fp8d_status client_local_memory_alloc_apart(client_local_memory *memory, size_t bytes,
                                            const client_call *call, void **data,
                                            fp8d_error *error);
void client_local_memory_free(client_local_memory *memory, void *data);

/* A region for a buffer, as the transport's `share`. client_local_memory_free undoes it. */
fp8d_status client_local_memory_share(client_local_memory *memory, client_pages *pages,
                                      const client_call *call, fp8d_error *error);

/* Makes private the buffers that checked operations write, so that a daemon that runs them late
 * changes nothing that the caller sees. Returns false if they write other shared memory. Unless
 * `for_real`, it only asks that. */
bool client_local_memory_cut_off(client_local_memory *memory, const fp8d_op *ops, size_t count,
                                 bool for_real);

/* Gives every region to a new connection. One that the daemon refuses is staged from then on. */
fp8d_status client_local_memory_reshare(client_local_memory *memory, const client_call *call,
                                        fp8d_error *error);

/* Has the daemon release a region. If that fails the link is closed, which releases it as well. */
void client_local_unshare(client_local_link *link, uint32_t number);

/* The link must be closed. */
void client_local_memory_close(client_local_memory *memory);

bool client_local_memory_has(const client_local_memory *memory, const void *data);

/* The `find` of an proto_locator. */
uint32_t client_local_memory_find(void *memory, const fp8d_tensor *tensor, uint64_t *offset);
