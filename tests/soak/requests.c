#include "requests.h"

#include <math.h>
#include <stdio.h>
#include <stdlib.h>

#include "core/rules.h"
#include "core/tensor.h"
#include "tests/support/daemon.h"
#include "tests/support/test.h"

enum { MAX_ROWS = 1100, MAX_COLS = 1000, MAX_COUNT = MAX_ROWS * MAX_COLS, RESIDENT_COUNT = 20000 };
enum { MEMORY_BYTES = 2 * sizeof(float) * MAX_COUNT };

/* A matrix of fresh values, and as much room after it. */
typedef struct sample {
  fp8d_tensor x;
  float *values, *room;
  int64_t count;
} sample;

static uint64_t below(soak_client *self, uint64_t bound) {
  return test_random(&self->seed) % bound;
}

static sample sample_of(soak_client *self, int64_t rows, int64_t cols) {
  float *values = (float *)self->memory[below(self, 2)];
  const int64_t count = rows * cols;
  for (int64_t i = 0; i < count; i++) values[i] = ((float)below(self, 20001) - 10000) / 64;
  const fp8d_tensor x = {FP8D_F32, 2, .data = values, .shape = {rows, cols}};
  return (sample){x, values, values + count, count};
}

/* Mostly inline, often in chunks, now and then in pieces. */
static sample any_sample(soak_client *self) {
  const uint64_t kind = below(self, 200);
  if (kind == 0) return sample_of(self, MAX_ROWS, MAX_COLS);
  return sample_of(self, 1 + (int64_t)below(self, kind < 20 ? 100 : 4),
                   1 + (int64_t)below(self, MAX_COLS));
}

static fp8d_status expect(bool right, const char *what, fp8d_error *error) {
  return right ? FP8D_OK : fp8_fail(error, FP8D_INTERNAL, "wrong result of %s", what);
}

static fp8d_status quantize(soak_client *self, fp8d_error *error) {
  const sample in = any_sample(self);
  const bool by_row = below(self, 2);
  const int64_t width = by_row ? in.x.shape[1] : in.count;
  float scale_inv[MAX_ROWS] = {0};
  const fp8d_tensor s = {FP8D_F32, 2, .data = scale_inv, .shape = {in.count / width, 1}};
  fp8d_tensor q = in.x;
  q.dtype = FP8D_E5M2 + below(self, 4);
  q.data = in.room;
  const fp8d_op op = FP8D_OP(FP8D_OP_QUANTIZE, .x = {&in.x, 1}, .out = {&q, 1},
                             .scale_inv = {&s, 1}, .tile = {by_row, FP8D_ALL});
  FP8_TRY(fp8d_run(self->client, &op, 1, NULL, error));
  const fp8_format format = fp8_format_of(q.dtype);
  bool right = true;
  for (int64_t first = 0; first < in.count; first += width) {
    float amax = 0;
    for (int64_t i = first; i < first + width; i++) amax = fmaxf(amax, fabsf(in.values[i]));
    const float scale = fp8_scale_from_amax(amax, format.max, 0, false);
    right &= scale_inv[first / width] == 1 / scale;
    for (int64_t i = first; i < first + width; i++)
      right &= ((uint8_t *)q.data)[i] == fp8_encode(in.values[i] * scale, format, true);
  }
  return expect(right, "quantize", error);
}

static fp8d_status norm(soak_client *self, fp8d_error *error) {
  const sample in = any_sample(self);
  fp8d_tensor rows[MAX_ROWS];
  for (int64_t i = 0; i < in.x.shape[0]; i++)
    rows[i] = fp8_vector(FP8D_F32, in.x.shape[1], in.values + i * in.x.shape[1]);
  const fp8d_tensor total = fp8_vector(FP8D_F32, 1, in.room);
  const fp8d_op op = FP8D_OP(FP8D_OP_L2NORM, .x = {rows, in.x.shape[0]}, .total = {&total, 1});
  FP8_TRY(fp8d_run(self->client, &op, 1, NULL, error));
  double squares = 0;
  for (int64_t i = 0; i < in.count; i++) squares += (double)in.values[i] * in.values[i];
  return expect(fabs(*in.room - sqrt(squares)) <= 1e-6 * sqrt(squares), "l2norm", error);
}

/* Submitted, and half of the time cancelled at once. */
static fp8d_status scale(soak_client *self, fp8d_error *error) {
  const sample in = any_sample(self);
  const fp8d_tensor out = fp8_vector(FP8D_F32, in.count, in.room);
  const fp8d_op op = FP8D_OP(FP8D_OP_SCALE, .x = {&in.x, 1}, .out = {&out, 1}, .factor = 3);
  fp8d_request *request = NULL;
  FP8_TRY(fp8d_submit(self->client, &op, 1, NULL, &request, error));
  const bool cancelled = below(self, 2) && !fp8d_poll(request, (int64_t)below(self, 2));
  if (cancelled) fp8d_cancel(request);
  const fp8d_status status = fp8d_wait(request, error);
  if (status != FP8D_OK) return cancelled && status == FP8D_CANCELLED ? FP8D_OK : status;
  bool right = true;
  for (int64_t i = 0; i < in.count; i++) right &= in.room[i] == in.values[i] * 3;
  return expect(right, "scale", error);
}

static fp8d_tensor resident(const soak_client *self, int64_t count) {
  return (fp8d_tensor){FP8D_F32, 1, FP8D_RESIDENT, .name = self->name, .shape = {count}};
}

/* In two batches, so that the tensor outlives a request. */
static fp8d_status store_and_fetch(soak_client *self, fp8d_error *error) {
  sample in = sample_of(self, 1, 1 + (int64_t)below(self, RESIDENT_COUNT));
  const fp8d_tensor kept = resident(self, in.count);
  const fp8d_tensor from = fp8_vector(FP8D_F32, in.count, in.values);
  const fp8d_tensor to = fp8_vector(FP8D_F32, in.count, in.room);
  const fp8d_op ops[] = {FP8D_OP(FP8D_OP_CREATE, .out = {&kept, 1}),
                         FP8D_OP(FP8D_OP_WRITE, .x = {&from, 1}, .out = {&kept, 1}),
                         FP8D_OP(FP8D_OP_READ, .x = {&kept, 1}, .out = {&to, 1}),
                         FP8D_OP(FP8D_OP_FREE, .x = {&kept, 1})};
  FP8_TRY(fp8d_run(self->client, ops, 2, NULL, error));
  FP8_TRY(fp8d_run(self->client, ops + 2, 2, NULL, error));
  return expect(!memcmp(from.data, to.data, (size_t)fp8_tensor_bytes(&to)), "read", error);
}

static fp8d_status refused(soak_client *self, fp8d_error *error) {
  const sample in = sample_of(self, 1, 8);
  const fp8d_tensor out = fp8_vector(FP8D_F32, 7, in.room);
  const fp8d_op op = FP8D_OP(FP8D_OP_SCALE, .x = {&in.x, 1}, .out = {&out, 1});
  return expect(fp8d_run(self->client, &op, 1, NULL, error) == FP8D_INVALID, "a bad batch", error);
}

fp8d_status soak_request(soak_client *self, fp8d_error *error) {
  static fp8d_status (*const MIX[])(soak_client *, fp8d_error *) = {
      quantize, quantize, quantize, quantize, norm, norm, scale, scale, store_and_fetch, refused};
  return MIX[below(self, sizeof MIX / sizeof *MIX)](self, error);
}

fp8d_status soak_open(soak_client *self, const char *address, uint64_t seed, fp8d_error *error) {
  *self = (soak_client){.seed = seed, .memory = {malloc(MEMORY_BYTES)}};
  snprintf(self->name, sizeof self->name, "%llx", (unsigned long long)seed);
  FP8_TRY(fp8d_connect(address, TEST_PATIENTLY, &self->client, error));
  return fp8d_alloc(self->client, FP8D_HOST, MEMORY_BYTES, (void **)&self->memory[1], error);
}

void soak_close(soak_client *self) {
  fp8d_close(self->client);
  free(self->memory[0]);
}

fp8d_status soak_clean_up(fp8d_client *client, uint64_t seed, fp8d_error *error) {
  soak_client gone;
  snprintf(gone.name, sizeof gone.name, "%llx", (unsigned long long)seed);
  fp8d_tensor left = resident(&gone, 0);
  left.dtype = FP8D_DTYPE_UNSET;
  left.rank = 0;
  const fp8d_status status =
      fp8d_run(client, &FP8D_OP(FP8D_OP_FREE, .x = {&left, 1}), 1, NULL, error);
  return status == FP8D_NOT_FOUND ? FP8D_OK : status;
}
