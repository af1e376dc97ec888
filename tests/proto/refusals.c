/* Hand-made messages, as a stock client writes them: right, and wrong in one way each. */
#include <stdlib.h>

#include "far_side.h"
#include "tests/support/test.h"

static far_side far;

/* Copies 16 bytes, with as few fields as possible. */
static Fp8d__V1__DType dtypes[] = {FP8D__V1__DTYPE__DTYPE_F32, FP8D__V1__DTYPE__DTYPE_F32};
static uint32_t ranks[] = {1, 1};
static int64_t dims[] = {4, 4};
static Fp8d__V1__TensorList x = FP8D__V1__TENSOR_LIST__INIT;
static Fp8d__V1__TensorList out;
static Fp8d__V1__TensorList *lists[] = {&x, &out};
static Fp8d__V1__Operation op = FP8D__V1__OPERATION__INIT;
static Fp8d__V1__Operation *operations[] = {&op};
static Fp8d__V1__Batch batch = FP8D__V1__BATCH__INIT;

static void make_copy(void) {
  static uint8_t input[64];
  x = (Fp8d__V1__TensorList)FP8D__V1__TENSOR_LIST__INIT;
  x.role = FP8D__V1__ROLE__ROLE_X;
  x.n_dtypes = x.n_ranks = x.n_dims = 1;
  x.dtypes = dtypes;
  x.ranks = ranks;
  x.dims = dims;
  out = x;
  out.role = FP8D__V1__ROLE__ROLE_OUT;
  op = (Fp8d__V1__Operation)FP8D__V1__OPERATION__INIT;
  op.kind = FP8D__V1__KIND__KIND_COPY;
  op.n_lists = 2;
  op.lists = lists;
  batch = (Fp8d__V1__Batch)FP8D__V1__BATCH__INIT;
  batch.n_operations = 1;
  batch.operations = operations;
  batch.data = (ProtobufCBinaryData){16, input};
}

#define REFUSED(status, part, ...)                                                                 \
  do {                                                                                             \
    make_copy();                                                                                   \
    __VA_ARGS__;                                                                                   \
    ASSERT_FAILS(far_decode(&far, &batch), status, part);                                          \
  } while (0)

#define SET(message, field, type, ...)                                                             \
  (message).field = (type[]){__VA_ARGS__},                                                         \
  (message).n_##field = sizeof((type[]){__VA_ARGS__}) / sizeof(type)
#define PLACE(place) SET(x, places, Fp8d__V1__Place, (Fp8d__V1__Place)(place))

static fp8d_status decode_and_check(void) {
  FP8_TRY(far_decode(&far, &batch));
  return fp8_op_check_settings(far.decoded.ops, &test_error);
}

START_TEST(a_parameter_that_is_missing_or_unused_is_refused) {
  make_copy();
  op.factor = 2;
  ASSERT_FAILS(decode_and_check(), FP8D_INVALID, "it takes no factor");
  op.kind = FP8D__V1__KIND__KIND_SCALE;
  ASSERT_OK(decode_and_check());
  op.factor = 0;
  ASSERT_FAILS(decode_and_check(), FP8D_INVALID, "it needs factor");
  op.options = FP8D_ALLOW_ZERO;
  ASSERT_OK(decode_and_check());
}
END_TEST

START_TEST(tensors_follow_each_other_and_the_rest_comes_back) {
  make_copy();
  ASSERT_OK(far_decode(&far, &batch));
  ck_assert_ptr_eq(far.decoded.ops->x.tensors->data, far.memory);
  ck_assert_ptr_eq(far.decoded.ops->out.tensors->data, far.memory + 16);
  ck_assert(far.decoded.inputs.bytes == 16 && far.decoded.inputs.items->data == far.memory);
  ck_assert(far.decoded.outputs.bytes == 16 && far.decoded.outputs.items->data == far.memory + 16);
}
END_TEST

START_TEST(what_is_newer_is_unsupported) {
  REFUSED(FP8D_UNSUPPORTED, "kind 31 is unknown", op.kind = 31);
  REFUSED(FP8D_UNSUPPORTED, "kind -5 is unknown", op.kind = -5);
  REFUSED(FP8D_UNSUPPORTED, "role 200 is unknown", x.role = 200);
  REFUSED(FP8D_UNSUPPORTED, "option 1073741824 is unknown", op.options = 1 << 30 | 1);
  REFUSED(FP8D_UNSUPPORTED, "place 40 is unknown", PLACE(40));
  REFUSED(FP8D_UNSUPPORTED, "part 256 is unknown", SET(x, parts, Fp8d__V1__Part, 256));
  REFUSED(FP8D_UNSUPPORTED, "operation 0 (copy): x: tensor 0: dtype 99 is unknown",
          SET(x, dtypes, Fp8d__V1__DType, 99));
  ProtobufCMessageUnknownField field = {99, PROTOBUF_C_WIRE_TYPE_VARINT, 1, (uint8_t[]){1}};
  ProtobufCMessage *const messages[] = {&batch.base, &op.base, &x.base};
  for (int i = 0; i < 3; i++)
    REFUSED(FP8D_UNSUPPORTED, "field 99 of fp8d.v1.", messages[i]->n_unknown_fields = 1,
            messages[i]->unknown_fields = &field);
}
END_TEST

START_TEST(lists_must_add_up) {
  REFUSED(FP8D_INVALID, "no kind", op.kind = 0);
  REFUSED(FP8D_INVALID, "list 1 has no role", out.role = 0);
  REFUSED(FP8D_INVALID, "given twice", out.role = x.role);
  REFUSED(FP8D_INVALID, "ranks has 2 entries, but dtypes has 1", x.n_ranks = 2);
  REFUSED(FP8D_INVALID, "dims is shorter", x.n_dims = 0);
  REFUSED(FP8D_INVALID, "dims is longer", x.n_dims = 2);
  REFUSED(FP8D_INVALID, "negative", SET(x, dims, int64_t, -4));
  REFUSED(FP8D_LIMIT, "2^48", SET(x, dims, int64_t, INT64_MAX));
  REFUSED(FP8D_LIMIT, "rank limit", SET(x, ranks, uint32_t, UINT32_MAX));
  REFUSED(FP8D_INVALID, "outside the tensor", SET(x, counts, int64_t, 5));
  REFUSED(FP8D_INVALID, "outside the tensor", SET(x, counts, int64_t, -2));
  REFUSED(FP8D_INVALID, "no name", PLACE(FP8D_RESIDENT));
  REFUSED(FP8D_INVALID, "more names", SET(x, names, char *, "a"));
}
END_TEST

START_TEST(nothing_lies_outside_its_memory) {
  const uint64_t offsets[] = {FAR_BYTES - 15, FAR_BYTES + 1, UINT64_MAX, UINT64_MAX - 15,
                              1ULL << 63};
  for (size_t i = 0; i < sizeof offsets / sizeof *offsets; i++) {
    REFUSED(FP8D_INVALID, "outside region 1", PLACE(1), SET(x, numbers, uint32_t, 1),
            SET(x, offsets, uint64_t, offsets[i]));
    REFUSED(FP8D_INVALID, "outside", batch.region = 1, SET(x, offsets, uint64_t, offsets[i]));
    REFUSED(FP8D_INVALID, "outside", SET(batch, inputs, uint64_t, offsets[i], 16));
    REFUSED(FP8D_INVALID, "outside", SET(batch, inputs, uint64_t, 0, 16),
            SET(batch, outputs, uint64_t, 16, offsets[i]));
  }
  REFUSED(FP8D_NOT_FOUND, "no such region", PLACE(1));
  REFUSED(FP8D_INVALID, "no bytes travel", batch.region = 1);
  REFUSED(FP8D_INVALID, "ends inside the tensor from byte 0 to 16", batch.data.len = 15);
  REFUSED(FP8D_INVALID, "outside the 32 bytes", batch.data.len = 33);
  REFUSED(FP8D_INVALID, "overflows", batch.streamed = UINT64_MAX);
  REFUSED(FP8D_INVALID, "odd", SET(batch, inputs, uint64_t, 0, 16, 16));
  REFUSED(FP8D_INVALID, "overlap", SET(batch, inputs, uint64_t, 0, 8, 7, 8));
  REFUSED(FP8D_INVALID, "take 8 bytes, but 16 are sent", SET(batch, inputs, uint64_t, 0, 8));
}
END_TEST

START_TEST(a_name_is_not_cut_at_a_nul) {
  make_copy();
  op.recipe = "a#b";
  uint8_t bytes[256];
  const size_t size = fp8d__v1__batch__pack(&batch, bytes);
  ASSERT_OK(far_decode_bytes(&far, bytes, size));
  ((char *)memmem(bytes, size, "a#b", 3))[1] = 0;
  ASSERT_FAILS(far_decode_bytes(&far, bytes, size), FP8D_INVALID, "NUL");
}
END_TEST

START_TEST(a_message_cannot_blow_up) {
  const size_t size = 2 << 20;
  uint8_t *bytes = calloc(1, size);
  for (size_t at = 0; at < size; at += 2) bytes[at] = 0x0A; /* an empty operation */
  ASSERT_FAILS(far_decode_bytes(&far, bytes, size), FP8D_LIMIT, "more parts");
  ASSERT_FAILS(far_decode_bytes(&far, bytes, 2 * FP8_MAX_OPS + 2), FP8D_LIMIT, "4096 operations");
  ASSERT_FAILS(far_decode_bytes(&far, bytes, 1), FP8D_INVALID, "not a valid fp8d.v1.Batch");
  free(bytes);
}
END_TEST

TEST_CASES(refusals) {
  tcase_add_test(cases, tensors_follow_each_other_and_the_rest_comes_back);
  tcase_add_test(cases, what_is_newer_is_unsupported);
  tcase_add_test(cases, lists_must_add_up);
  tcase_add_test(cases, a_parameter_that_is_missing_or_unused_is_refused);
  tcase_add_test(cases, nothing_lies_outside_its_memory);
  tcase_add_test(cases, a_name_is_not_cut_at_a_nul);
  tcase_add_test(cases, a_message_cannot_blow_up);
}
