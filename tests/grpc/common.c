#include "common.h"

#include <stdlib.h>

#include "proto/envelope.h"

test_daemon served;

fp8d_client *connect_plainly(void) {
  fp8d_client *client = NULL;
  ASSERT_OK(fp8d_connect(served.grpc, TEST_PATIENTLY, &client, &test_error));
  return client;
}

fp8d_status double_floats(fp8d_client *client, int64_t count, const fp8d_call_options *options) {
  float *values = calloc(2 * (size_t)count, sizeof *values);
  for (int64_t i = 0; i < count; i++) values[i] = (float)i;
  const fp8d_tensor x = fp8_vector(FP8D_F32, count, values);
  const fp8d_tensor out = fp8_vector(FP8D_F32, count, values + count);
  const fp8d_op op = FP8D_OP(FP8D_OP_SCALE, .x = {&x, 1}, .out = {&out, 1}, .factor = 2);
  const fp8d_status status = fp8d_run(client, &op, 1, options, &test_error);
  int64_t right = 0;
  while (right < count && values[count + right] == 2 * values[right]) right++;
  free(values);
  if (status == FP8D_OK) ck_assert_int_eq(right, count);
  return status;
}

fp8d_status on_resident(fp8d_client *client, fp8d_op_kind kind, float *data, int64_t count) {
  const fp8d_tensor host = fp8_vector(FP8D_F32, count, data);
  fp8d_tensor resident = fp8_vector(FP8D_F32, count, "w");
  resident.place = FP8D_RESIDENT;
  const bool reads = kind == FP8D_OP_READ;
  const fp8d_op op = FP8D_OP(kind, .x = {reads ? &resident : &host, kind != FP8D_OP_CREATE},
                             .out = {reads ? &host : &resident, 1});
  return fp8d_run(client, &op, 1, NULL, &test_error);
}

fp8d_status raw_try_open(raw_link *link) {
  *link = (raw_link){0};
  rpc_init();
  ASSERT_OK(client_route_open(&link->route, served.grpc, TEST_PATIENTLY, &test_error));
  return client_stream_open(&link->stream, &link->route, &(client_call){0}, &test_error);
}

void raw_open(raw_link *link) { ASSERT_OK(raw_try_open(link)); }

void raw_close(raw_link *link) {
  client_stream_close(&link->stream);
  client_route_close(&link->route);
  fp8_arena_free(&link->arena);
  grpc_shutdown_blocking();
}

static grpc_byte_buffer *buffer_from(const void *bytes, size_t size) {
  grpc_slice slice = grpc_slice_from_copied_buffer(bytes, size);
  grpc_byte_buffer *buffer = grpc_raw_byte_buffer_create(&slice, 1);
  grpc_slice_unref(slice);
  return buffer;
}

static void send_buffer(raw_link *link, grpc_byte_buffer *buffer) {
  client_stream_send(&link->stream, buffer, false);
  while (link->stream.sending) client_stream_wait(&link->stream, 100);
}

void raw_send(raw_link *link, const void *bytes, size_t size) {
  send_buffer(link, buffer_from(bytes, size));
}

void raw_send_copy(raw_link *link, int64_t bytes, int64_t unwritten) {
  Fp8d__V1__DType dtype = FP8D__V1__DTYPE__DTYPE_U8;
  uint32_t rank = 1;
  uint64_t offsets[] = {0, bytes + unwritten};
  Fp8d__V1__TensorList lists[2];
  for (int i = 0; i < 2; i++) {
    lists[i] = (Fp8d__V1__TensorList){PROTOBUF_C_MESSAGE_INIT(&fp8d__v1__tensor_list__descriptor),
                                      FP8D__V1__ROLE__ROLE_X + i,
                                      1,
                                      &dtype,
                                      1,
                                      &rank,
                                      1,
                                      &bytes,
                                      .n_offsets = 1,
                                      &offsets[i]};
  }
  Fp8d__V1__Operation copy = FP8D__V1__OPERATION__INIT;
  copy.kind = FP8D__V1__KIND__KIND_COPY;
  copy.n_lists = 2;
  copy.lists = (Fp8d__V1__TensorList *[]){&lists[0], &lists[1]};
  Fp8d__V1__Batch batch = FP8D__V1__BATCH__INIT;
  batch.n_operations = 1;
  batch.operations = (Fp8d__V1__Operation *[]){&copy};
  batch.streamed = bytes;
  const Fp8d__V1__Request request = proto_batch_request(&batch);
  send_buffer(link, rpc_buffer_of(&request.base));
}

void raw_send_chunk(raw_link *link, char fill, size_t size) {
  Fp8d__V1__Request request = FP8D__V1__REQUEST__INIT;
  request.body_case = FP8D__V1__REQUEST__BODY_CHUNK;
  request.chunk.len = size;
  request.chunk.data = memset(fp8_arena_alloc(&link->arena, size, 1), fill, size);
  send_buffer(link, rpc_buffer_of(&request.base));
}

const Fp8d__V1__Response *raw_receive(raw_link *link) {
  client_stream *stream = &link->stream;
  client_stream_receive(stream);
  while (stream->receiving) client_stream_wait(stream, 100);
  ck_assert_msg(stream->message, "the call ended with status %d", raw_end(link));
  const Fp8d__V1__Response *response = NULL;
  ASSERT_OK(rpc_buffer_unpack(stream->message, &fp8d__v1__response__descriptor, &link->arena,
                              &response, &test_error));
  grpc_byte_buffer_destroy(stream->message);
  stream->message = NULL;
  return response;
}

fp8d_status raw_result(raw_link *link) {
  const Fp8d__V1__Response *response = raw_receive(link);
  ck_assert_int_eq(response->body_case, FP8D__V1__RESPONSE__BODY_RESULT);
  return proto_decode_result(response->result, NULL, &test_error);
}

fp8d_status raw_end(raw_link *link) {
  if (!link->stream.exhausted) client_stream_receive(&link->stream);
  while (link->stream.running) client_stream_wait(&link->stream, 100);
  return client_stream_failure(&link->stream, "ended by", &test_error);
}

grpc_status_code unary_call(const char *address, const char *method, const void *request,
                            size_t size, char response[256]) {
  rpc_init();
  const gpr_timespec never = gpr_inf_future(GPR_CLOCK_MONOTONIC);
  grpc_completion_queue *queue = grpc_completion_queue_create_for_next(NULL);
  grpc_channel_credentials *plain = grpc_insecure_credentials_create();
  grpc_arg direct = RPC_INT(GRPC_ARG_ENABLE_HTTP_PROXY, 0);
  grpc_channel *channel = grpc_channel_create(address, plain, &(grpc_channel_args){1, &direct});
  grpc_call *call = grpc_channel_create_call(
      channel, NULL, 0, queue, grpc_slice_from_static_string(method), NULL, never, NULL);
  grpc_byte_buffer *sent = buffer_from(request, size);
  grpc_byte_buffer *received = NULL;
  grpc_metadata_array headers = {0}, trailers = {0};
  grpc_status_code code = GRPC_STATUS_UNKNOWN;
  grpc_slice details = grpc_empty_slice();
  const grpc_op ops[] = {
      {GRPC_OP_SEND_INITIAL_METADATA},
      {GRPC_OP_SEND_MESSAGE, .data.send_message = {sent}},
      {GRPC_OP_SEND_CLOSE_FROM_CLIENT},
      {GRPC_OP_RECV_INITIAL_METADATA, .data.recv_initial_metadata = {&headers}},
      {GRPC_OP_RECV_MESSAGE, .data.recv_message = {&received}},
      {GRPC_OP_RECV_STATUS_ON_CLIENT, .data.recv_status_on_client = {&trailers, &code, &details}}};
  ck_assert_int_eq(grpc_call_start_batch(call, ops, 6, call, NULL), GRPC_CALL_OK);
  grpc_completion_queue_next(queue, never, NULL);
  memset(response, 0, 256);
  if (received) {
    fp8_arena arena = {0};
    memcpy(response, rpc_buffer_bytes(received, &arena), fp8_min(rpc_buffer_size(received), 255));
    fp8_arena_free(&arena);
    grpc_byte_buffer_destroy(received);
  }
  grpc_byte_buffer_destroy(sent);
  grpc_metadata_array_destroy(&headers);
  grpc_metadata_array_destroy(&trailers);
  grpc_slice_unref(details);
  grpc_call_unref(call);
  grpc_channel_destroy(channel);
  grpc_channel_credentials_release(plain);
  grpc_completion_queue_destroy(queue);
  grpc_shutdown_blocking();
  return code;
}
