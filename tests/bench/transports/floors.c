#include "floors.h"

#include <signal.h>
#include <stdio.h>
#include <sys/prctl.h>
#include <sys/socket.h>
#include <unistd.h>

#include "proto/grpc/buffers.h"

enum { ECHO_BYTES = 128, MESSAGE_BYTES = 1 << 20 };
#define NEVER gpr_inf_future(GPR_CLOCK_MONOTONIC)

/* Returns true in the child. `*end` is each one's end of a connection between them. */
static bool fork_peer(int *end) {
  int ends[2];
  require(socketpair(AF_UNIX, SOCK_STREAM | SOCK_CLOEXEC, 0, ends) == 0, "no socket pair");
  const bool child = fork() == 0;
  if (child) prctl(PR_SET_PDEATHSIG, SIGKILL);
  close(ends[!child]);
  *end = ends[child];
  return child;
}

int *start_unix_echo(void) {
  static int end;
  if (!fork_peer(&end)) return &end;
  char bytes[ECHO_BYTES];
  while (read(end, bytes, sizeof bytes) > 0 && write(end, bytes, sizeof bytes) > 0) {
  }
  _exit(0);
}

void run_unix_echo(void *echo) {
  char bytes[ECHO_BYTES] = {0};
  require(write(*(int *)echo, bytes, sizeof bytes) > 0 &&
              read(*(int *)echo, bytes, sizeof bytes) > 0,
          "the echo is gone");
}

static void start(grpc_call *call, grpc_op op, void *tag) {
  require(grpc_call_start_batch(call, &op, 1, tag, NULL) == GRPC_CALL_OK, "gRPC refused");
}

static void *next_tag(grpc_completion_queue *queue) {
  return grpc_completion_queue_next(queue, NEVER, NULL).tag;
}

static void start_send(grpc_call *call, const void *bytes, size_t size) {
  grpc_slice slice = grpc_slice_from_static_buffer(bytes, size);
  grpc_byte_buffer *message = grpc_raw_byte_buffer_create(&slice, 1);
  start(call, (grpc_op){GRPC_OP_SEND_MESSAGE, .data.send_message = {message}}, call);
  grpc_byte_buffer_destroy(message);
}

static void start_receive(grpc_call *call, grpc_byte_buffer **message) {
  start(call, (grpc_op){GRPC_OP_RECV_MESSAGE, .data.recv_message = {message}}, message);
}

/* Answers each message with half as many bytes, reading on meanwhile, until the call ends. */
static void answer_stream(grpc_call *call, grpc_completion_queue *queue) {
  static char answer[MESSAGE_BYTES / 2];
  memset(answer, 1, sizeof answer);
  grpc_byte_buffer *message = NULL;
  start(call, (grpc_op){GRPC_OP_SEND_INITIAL_METADATA}, call);
  start_receive(call, &message);
  int owed = 0;
  for (bool sending = true, receiving = true; sending || receiving;) {
    if (next_tag(queue) == call) {
      sending = false;
    } else if (message) {
      grpc_byte_buffer_destroy(message);
      owed++;
      start_receive(call, &message);
    } else {
      receiving = false;
    }
    if (sending || !owed) continue;
    start_send(call, answer, sizeof answer);
    sending = true;
    owed--;
  }
}

static void serve_raw(int parent) {
  rpc_init();
  grpc_arg frame = RPC_INT(GRPC_ARG_HTTP2_MAX_FRAME_SIZE, 4 << 20);
  grpc_server *server = grpc_server_create(&(grpc_channel_args){1, &frame}, NULL);
  grpc_completion_queue *queue = grpc_completion_queue_create_for_next(NULL);
  grpc_server_register_completion_queue(server, queue, NULL);
  const int port =
      grpc_server_add_http2_port(server, "127.0.0.1:0", grpc_insecure_server_credentials_create());
  grpc_server_start(server);
  dprintf(parent, "127.0.0.1:%d", port);
  for (;;) {
    grpc_call *call = NULL;
    grpc_call_details details;
    grpc_metadata_array headers = {0};
    grpc_call_details_init(&details);
    grpc_server_request_call(server, &call, &details, &headers, queue, queue, server);
    next_tag(queue);
    answer_stream(call, queue);
    grpc_call_details_destroy(&details);
    grpc_metadata_array_destroy(&headers);
    grpc_call_unref(call);
  }
}

const char *start_raw_server(void) {
  static char address[64];
  int end = -1;
  if (fork_peer(&end)) serve_raw(end);
  require(read(end, address, sizeof address - 1) > 0, "the raw server did not start");
  close(end);
  return address;
}

bare_channel open_channel(const char *address) {
  rpc_init();
  grpc_arg args[] = {RPC_COMMON_ARGS, RPC_INT(GRPC_ARG_ENABLE_HTTP_PROXY, 0),
                     RPC_INT(GRPC_ARG_ENABLE_RETRIES, 0)};
  grpc_channel_credentials *plain = grpc_insecure_credentials_create();
  grpc_channel *channel =
      grpc_channel_create(address, plain, &(grpc_channel_args){sizeof args / sizeof *args, args});
  grpc_channel_credentials_release(plain);
  return (bare_channel){channel, grpc_completion_queue_create_for_next(NULL)};
}

void close_channel(bare_channel *channel) {
  grpc_channel_destroy(channel->channel);
  grpc_completion_queue_destroy(channel->queue);
}

static grpc_call *new_call(const bare_channel *channel, const char *method) {
  return grpc_channel_create_call(channel->channel, NULL, 0, channel->queue,
                                  grpc_slice_from_static_string(method), NULL, NEVER, NULL);
}

void run_ping(void *channel) {
  grpc_call *call = new_call(channel, "/" RPC_SERVICE "/Ping");
  grpc_byte_buffer *empty = rpc_buffer_of(NULL), *answer = NULL;
  grpc_metadata_array lists[2] = {{0}};
  grpc_status_code code = GRPC_STATUS_UNKNOWN;
  grpc_slice details = grpc_empty_slice();
  const grpc_op ops[] = {
      {GRPC_OP_RECV_STATUS_ON_CLIENT, .data.recv_status_on_client = {lists + 1, &code, &details}},
      {GRPC_OP_RECV_INITIAL_METADATA, .data.recv_initial_metadata = {lists}},
      {GRPC_OP_RECV_MESSAGE, .data.recv_message = {&answer}},
      {GRPC_OP_SEND_INITIAL_METADATA},
      {GRPC_OP_SEND_MESSAGE, .data.send_message = {empty}},
      {GRPC_OP_SEND_CLOSE_FROM_CLIENT}};
  grpc_call_start_batch(call, ops, sizeof ops / sizeof *ops, call, NULL);
  next_tag(((bare_channel *)channel)->queue);
  require(code == GRPC_STATUS_OK, "Ping failed");
  grpc_byte_buffer_destroy(empty);
  grpc_byte_buffer_destroy(answer);
  for (int i = 0; i < 2; i++) grpc_metadata_array_destroy(&lists[i]);
  grpc_slice_unref(details);
  grpc_call_unref(call);
}

void run_raw_stream(void *context) {
  const bare_channel *channel = context;
  const char *next = channel->op->x.tensors->data;
  const char *end = next + fp8_tensor_bytes(channel->op->x.tensors);
  const fp8d_tensor *out = channel->op->out.tensors;
  const proto_extent whole = {out->data, 0, (uint64_t)fp8_tensor_bytes(out)};
  proto_cursor answers = {&whole, 0, whole.size};
  grpc_call *call = new_call(channel, "/raw/Stream");
  grpc_metadata_array headers = {0};
  grpc_byte_buffer *message = NULL;
  start(call, (grpc_op){GRPC_OP_SEND_INITIAL_METADATA}, call);
  start(call, (grpc_op){GRPC_OP_RECV_INITIAL_METADATA, .data.recv_initial_metadata = {&headers}},
        &headers);
  start_receive(call, &message);
  for (int pending = 3; pending > 0; pending--) {
    const void *tag = next_tag(channel->queue);
    if (tag == call && next < end) {
      start_send(call, next, MESSAGE_BYTES);
      next += MESSAGE_BYTES;
      pending++;
    } else if (tag == &message) {
      require(message, "the raw stream broke");
      rpc_buffer_copy_tail(message, rpc_buffer_size(message), &answers);
      grpc_byte_buffer_destroy(message);
      if (answers.left) start_receive(call, &message);
      pending += answers.left > 0;
    }
  }
  grpc_metadata_array_destroy(&headers);
  grpc_call_unref(call);
}
