/* Finding the first difference between a target's memory and the reference's, and naming it. */
#include <inttypes.h>
#include <stdio.h>

#include "conformance/reference/numbers.h"
#include "conformance/stage.h"

typedef struct comparison {
  const conf_stage *stage;
  const conf_fixture *fixture;
  conf_case_text *difference;
} comparison;

static const char *image_of(const comparison *c, int buffer) {
  return c->stage->image + c->fixture->buffers[buffer].offset;
}

/* Takes the target's sum if it is close enough, so that all which follows must match exactly. */
static double settle(void *context, const fp8d_tensor *tensor, const void *address, double exact,
                     double bound) {
  const comparison *c = context;
  const conf_buffer *buffer = conf_fixture_buffer(c->fixture, tensor);
  const int seen = buffer->temp ? buffer->witness : (int)tensor->temp;
  if (!seen || buffer->literal) return exact;
  const double chosen =
      ref_read(buffer->dtype, image_of(c, seen) + ((const char *)address - buffer->data));
  return fabs(chosen - exact) <= bound ? chosen : exact;
}

static bool is_number(fp8d_dtype dtype) {
  return dtype <= FP8D_F64 || dtype == FP8D_I32 || dtype == FP8D_I64 ||
         (dtype >= FP8D_E5M2 && dtype <= FP8D_E8M0);
}

typedef struct words {
  char text[96];
} words;

static words value_at(fp8d_dtype dtype, const char *address) {
  const int size = (int)fp8_dtype_bytes(dtype);
  uint64_t bits = 0;
  memcpy(&bits, address, (size_t)size);
  words value;
  snprintf(value.text, sizeof value.text, "%.9g (0x%0*" PRIX64 ")",
           is_number(dtype) ? ref_read(dtype, address) : (double)bits, 2 * size, bits);
  return value;
}

/* The first use of a buffer in the batch. */
typedef struct use {
  int op, role;
  size_t index;
} use;

static use find_use(const conf_fixture *fixture, int buffer) {
  for (int op = 0; op < fixture->op_count; op++)
    for (int role = 0; role < FP8_ROLE_COUNT; role++) {
      const fp8d_list *list = fp8_op_list(&fixture->ops[op].op, role);
      for (size_t i = 0; i < list->count; i++)
        if ((int)list->tensors[i].temp == buffer) return (use){op, role, i};
    }
  return (use){0};
}

static words name_of(const conf_fixture *fixture, int buffer) {
  const use found = find_use(fixture, buffer);
  words name;
  snprintf(name.text, sizeof name.text, "operation %d (%s), %s[%zu]", found.op,
           fp8_op_info_of(fixture->ops[found.op].op.kind)->name, fp8_role_name(found.role),
           found.index);
  return name;
}

/* The element of x that an element of `out` came from, if that is what the buffer is. */
static words source_of(const conf_fixture *fixture, int buffer, int64_t element) {
  const use found = find_use(fixture, buffer);
  words source = {""};
  if (found.role != FP8_OUT) return source;
  const fp8d_tensor *x = &fixture->ops[found.op].op.x.tensors[found.index];
  if (x->place != FP8D_RESIDENT && !fp8_is_fp4(x->dtype) && element < fp8_tensor_range(x).count)
    snprintf(source.text, sizeof source.text, "; x is %.60s",
             value_at(x->dtype, (char *)x->data + element * fp8_dtype_bytes(x->dtype)).text);
  return source;
}

static bool both_nan(fp8d_dtype dtype, const char *a, const char *b) {
  return dtype <= FP8D_F64 && isnan(ref_read(dtype, a)) && isnan(ref_read(dtype, b));
}

static bool differs(const comparison *c, int index, const char *found, const char *wanted,
                    const char *whose) {
  const conf_buffer *buffer = &c->fixture->buffers[index];
  const int64_t size = fp8_dtype_bytes(buffer->dtype);
  if (memcmp(found, wanted, (size_t)buffer->bytes) == 0) return false;
  for (int64_t at = 0; at < buffer->bytes; at += size) {
    if (memcmp(found + at, wanted + at, (size_t)size) == 0) continue;
    if (!c->fixture->bitwise && both_nan(buffer->dtype, found + at, wanted + at)) continue;
    /* Of e2m1, it names the first element of the byte. */
    const int64_t element = at * 8 / fp8_dtype_bits(buffer->dtype);
    snprintf(c->difference->text, sizeof c->difference->text,
             "%s, element %" PRId64 ": %s %.60s, not %.60s%.70s", name_of(c->fixture, index).text,
             element, whose, value_at(buffer->dtype, found + at).text,
             value_at(buffer->dtype, wanted + at).text, source_of(c->fixture, index, element).text);
    return true;
  }
  return false;
}

static bool buffer_differs(const comparison *c, int index) {
  const conf_buffer *buffer = &c->fixture->buffers[index];
  if (buffer->literal && differs(c, index, buffer->data, buffer->literal, "the reference has"))
    return true;
  if (differs(c, index, image_of(c, index), buffer->data, "got")) return true;
  return buffer->twin &&
         differs(c, index, image_of(c, index), image_of(c, buffer->twin), "this alignment gave");
}

/* Checks the guard bytes between two buffers; 0 stands for an end of the image. */
static bool gap_differs(const comparison *c, int before, int after) {
  const conf_buffer *buffers = c->fixture->buffers;
  const int64_t first = before ? buffers[before].offset + buffers[before].bytes : 0;
  const int64_t end = after ? buffers[after].offset : c->stage->used;
  int64_t at = first;
  while (at < end && c->stage->image[at] == CONF_GUARD_BYTE) at++;
  if (at == end) return false;
  const bool past = before && (!after || at - first < end - at);
  snprintf(c->difference->text, sizeof c->difference->text,
           "%s: byte %" PRId64 " %s was overwritten",
           name_of(c->fixture, past ? before : after).text, past ? at - first + 1 : end - at,
           past ? "past its end" : "before its start");
  return true;
}

fp8d_status conf_stage_compare(const conf_stage *stage, conf_fixture *fixture,
                               conf_case_text *difference, fp8d_error *error) {
  comparison c = {stage, fixture, difference};
  difference->text[0] = '\0';
  FP8_TRY(conf_fixture_solve(fixture, &(ref_sum_judge){settle, &c}, error));
  int previous = 0;
  for (int i = 1; i < fixture->buffer_count; i++) {
    if (fixture->buffers[i].temp) continue;
    if (gap_differs(&c, previous, i) || buffer_differs(&c, i)) return FP8D_OK;
    previous = i;
  }
  gap_differs(&c, previous, 0);
  return FP8D_OK;
}
