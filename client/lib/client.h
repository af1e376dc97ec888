/* The client behind fp8d.h. */
#pragma once

#include "client/lib/queue.h"

struct fp8d_client {
  client_queue queue;
  fp8d_dtype default_dtype, default_format;
  unsigned forks;     /* how often the process had forked at connect */
  atomic_int holders; /* its owner, and the requests and buffers, which may outlast fp8d_close */

  LIST_HEAD(client_plans, fp8d_plan) plans; /* under the queue's lock */

  struct {
    bool is_closed;
    int64_t shares_again_ns; /* after a daemon has refused to share one */
  } buffers;                 /* under the lock of buffers.c */

  /* These belong to the thread that drives the queue. */
  fp8_arena arena;
  void *allocations; /* a tsearch tree */
};

/* With one holder. NULL if memory runs out. */
fp8d_client *client_new(client_transport *transport);
/* Refuses NULL, and a client from before a fork. */
fp8d_status client_check(const fp8d_client *client, fp8d_error *error);
/* Frees what is left of a closed client, with its last holder. */
void client_let_go(fp8d_client *client);

/* Copies a caller's struct that starts with its size, which may be another version's. */
fp8d_status client_adopt_struct(void *to, size_t size, const void *from, const char *name,
                                fp8d_error *error);
