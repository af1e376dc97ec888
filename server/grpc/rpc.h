/* One gRPC call, and the methods that serve calls. All of it lives on the thread that accepted it,
 * but for server_rpc_wake. A method only records what an event brought; then `advance` does what is
 * due. */
#pragma once

#include "proto/grpc/buffers.h"
#include "server/grpc/access.h"
#include "server/service.h"

typedef struct server_rpc server_rpc;

/* What the completion queue gives back. */
typedef struct server_tag {
  server_rpc *rpc;
  bool pending;
} server_tag;

typedef struct server_method {
  const char *path;
  size_t size;  /* of its struct, which starts with an server_rpc */
  bool public;  /* it needs no identity, and a stopping daemon does not wait for it */
  bool lingers; /* it may stay open without a session to count it */
  fp8d_status (*begin)(server_rpc *rpc, const char *tenant, fp8d_error *error); /* may be NULL */
  /* Called after every event and a few times a second, also once the call is over. */
  void (*advance)(server_rpc *rpc);
  /* Called last, if `begin` succeeded. May be NULL. */
  void (*release)(server_rpc *rpc);
} server_method;

extern const server_method server_method_run, server_method_link, server_method_ping;
extern const server_method server_method_health_check, server_method_health_watch;
extern const server_method server_method_reflection_v1, server_method_reflection_v1alpha;

/* What the calls of one thread share. */
typedef struct server_rpcs {
  server_service *service;
  server_access *access;
  char max_message[24];
  int64_t stall_ns;
  bool is_stopping, is_overdue; /* the second: the stop waits no longer for clients */
  server_rpc *first;
  atomic_size_t *lingering; /* of all threads */
} server_rpcs;

struct server_rpc {
  server_rpcs *calls;
  const server_method *method; /* NULL if the call was refused */
  grpc_call *call;
  server_peer_address peer;
  server_identity identity;
  bool is_trusted; /* its connection is no stranger */
  server_rpc *next, **link;
  server_tag reading, writing, closing;
  size_t awaited; /* tags that are pending */
  bool greeted;   /* the headers are sent */
  bool exhausted; /* no more messages will come */
  bool over;      /* the status is on its way, or the call is broken */
  int cancelled;
  grpc_byte_buffer *message;
  bool has_work; /* the method's: the call must not be freed yet */
  /* When the call is broken off unless the client has moved; 0 for never. The first is the
   * method's to set. */
  int64_t read_by_ns, write_by_ns;
};

/* Takes over a new call. */
void server_rpc_accept(server_rpcs *calls, grpc_call *call, const grpc_slice *path,
                       const grpc_metadata_array *headers);
/* These two may free the call. */
void server_rpc_complete(server_tag *tag, bool success);
void server_rpc_tick(server_rpc *rpc, int64_t now_ns);

/* The next message, to destroy. If it is not there yet, asks for it and returns NULL. */
grpc_byte_buffer *server_rpc_next(server_rpc *rpc);

/* For methods that answer one request at a time: server_rpc_next, once the call can be written. It
 * ends the call if no request will come or the daemon is stopping. */
grpc_byte_buffer *server_rpc_request(server_rpc *rpc);
/* Likewise for a tiny request, which it parses in `arena`. A bad one ends the call. */
bool server_rpc_small_request(server_rpc *rpc, const ProtobufCMessageDescriptor *type,
                              fp8_arena *arena, void *message_pointer);

static inline bool server_rpc_can_write(const server_rpc *rpc) {
  return !rpc->over && !rpc->writing.pending;
}

/* Each of these needs server_rpc_can_write, and takes the message. */
void server_rpc_greet(server_rpc *rpc);
/* With `more`, the message may wait for the next one. */
void server_rpc_write(server_rpc *rpc, grpc_byte_buffer *message, bool more);
/* Ends the call well, with a last message or NULL. */
void server_rpc_finish(server_rpc *rpc, grpc_byte_buffer *message);
/* Ends the call, promising that no unanswered batch has run. */
void server_rpc_refuse(server_rpc *rpc, grpc_status_code code, const char *why);

/* Ends the call at once, with no promise. */
void server_rpc_break(server_rpc *rpc, grpc_status_code code, const char *why);

grpc_status_code server_grpc_code(fp8d_status status);

/* Makes `tag` pending until some thread calls server_rpc_wake with it, or it is forgotten. */
void server_rpc_await(server_rpc *rpc, server_tag *tag);
void server_rpc_wake(server_tag *tag);
void server_rpc_forget(server_tag *tag);

#define SERVER_STOPPING "the daemon is stopping"
