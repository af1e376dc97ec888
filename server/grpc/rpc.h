/* One gRPC call, and the methods that serve calls. All of it lives on the one gRPC thread, but for
 * fp8_rpc_wake. A method only records what an event brought; then `advance` does what is due. */
#pragma once

#include "proto/grpc/buffers.h"
#include "server/grpc/access.h"
#include "server/service.h"

typedef struct fp8_rpc fp8_rpc;

/* What the completion queue gives back. */
typedef struct fp8_tag {
  fp8_rpc *rpc;
  bool pending;
} fp8_tag;

typedef struct fp8_method {
  const char *path;
  size_t size;  /* of its struct, which starts with an fp8_rpc */
  bool public;  /* it needs no identity, and a stopping daemon does not wait for it */
  bool lingers; /* it may stay open without a session to count it */
  fp8d_status (*begin)(fp8_rpc *rpc, const char *tenant, fp8d_error *error); /* may be NULL */
  /* Called after every event and a few times a second, also once the call is over. */
  void (*advance)(fp8_rpc *rpc);
  /* Called last, if `begin` succeeded. May be NULL. */
  void (*release)(fp8_rpc *rpc);
} fp8_method;

extern const fp8_method fp8_method_run, fp8_method_link, fp8_method_ping;
extern const fp8_method fp8_method_health_check, fp8_method_health_watch;
extern const fp8_method fp8_method_reflection_v1, fp8_method_reflection_v1alpha;

/* What the calls of a listener share. */
typedef struct fp8_calls {
  fp8_service *service;
  fp8_access access;
  char max_message[24];
  atomic_bool serving;
  int64_t stall_ns;
  int64_t stopping_since_ns; /* or 0 */
  fp8_rpc *first;
  size_t lingering;
} fp8_calls;

struct fp8_rpc {
  fp8_calls *calls;
  const fp8_method *method; /* NULL if the call was refused */
  grpc_call *call;
  fp8_rpc *next, **link;
  fp8_tag reading, writing, closing;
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
void fp8_rpc_accept(fp8_calls *calls, grpc_call *call, const grpc_slice *path,
                    const grpc_metadata_array *headers);
/* These two may free the call. */
void fp8_rpc_complete(fp8_tag *tag, bool success);
void fp8_rpc_tick(fp8_rpc *rpc, int64_t now_ns);

/* The next message, to destroy. If it is not there yet, asks for it and returns NULL. */
grpc_byte_buffer *fp8_rpc_next(fp8_rpc *rpc);

/* For methods that answer one request at a time: fp8_rpc_next, once the call can be written. It
 * ends the call if no request will come or the daemon is stopping. */
grpc_byte_buffer *fp8_rpc_request(fp8_rpc *rpc);
/* Likewise for a tiny request, which it parses in `arena`. A bad one ends the call. */
bool fp8_rpc_small_request(fp8_rpc *rpc, const ProtobufCMessageDescriptor *type, fp8_arena *arena,
                           void *message_pointer);

static inline bool fp8_rpc_can_write(const fp8_rpc *rpc) {
  return !rpc->over && !rpc->writing.pending;
}

/* Each of these needs fp8_rpc_can_write, and takes the message. */
void fp8_rpc_greet(fp8_rpc *rpc);
/* With `more`, the message may wait for the next one. */
void fp8_rpc_write(fp8_rpc *rpc, grpc_byte_buffer *message, bool more);
/* Ends the call well, with a last message or NULL. */
void fp8_rpc_finish(fp8_rpc *rpc, grpc_byte_buffer *message);
/* Ends the call, promising that no unanswered batch has run. */
void fp8_rpc_refuse(fp8_rpc *rpc, grpc_status_code code, const char *why);

/* Ends the call at once, with no promise. */
void fp8_rpc_break(fp8_rpc *rpc, grpc_status_code code, const char *why);

grpc_status_code fp8_grpc_code(fp8d_status status);

/* Makes `tag` pending until some thread calls fp8_rpc_wake with it, or it is forgotten. */
void fp8_rpc_await(fp8_rpc *rpc, fp8_tag *tag);
void fp8_rpc_wake(fp8_tag *tag);
void fp8_rpc_forget(fp8_tag *tag);

#define FP8_STOPPING "the daemon is stopping"
