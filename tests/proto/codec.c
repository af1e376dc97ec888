/* What is encoded comes back, and the .proto agrees with the C tables. */
#include <stdlib.h>
#include <strings.h>

#include "core/clock.h"
#include "far_side.h"
#include "tests/support/test.h"

static far_side far;
static char near_region[FAR_BYTES];

static uint32_t locate(void *context, const fp8d_tensor *tensor, uint64_t *offset) {
  (void)context;
  const uintptr_t start = (uintptr_t)tensor->data - (uintptr_t)near_region;
  if (start >= FAR_BYTES) return 0;
  *offset = start;
  return 1;
}

static void round_trip(const fp8d_op *ops, size_t count, int64_t deadline_ns) {
  const proto_locator locator = {locate, NULL};
  proto_layout layout;
  Fp8d__V1__Batch batch;
  ASSERT_OK(proto_layout_batch(ops, count, &locator, &far.arena, &layout, &test_error));
  ASSERT_OK(proto_encode_batch(ops, count, &locator, &layout, deadline_ns, &far.arena, &batch,
                               &test_error));
  batch.streamed = layout.inputs.bytes;
  ASSERT_OK(far_decode(&far, &batch));
  ck_assert_uint_eq(far.decoded.count, count);
}

static void assert_named(const ProtobufCEnumDescriptor *type, int number, const char *name) {
  const ProtobufCEnumValue *value = protobuf_c_enum_descriptor_get_value(type, number);
  ck_assert_msg(value, "%s lacks %s", type->name, name);
  ck_assert_msg(!strcasecmp(strchr(value->name, '_') + 1, name), "%s is %s", value->name, name);
}

START_TEST(enums_agree_with_the_tables) {
  unsigned kinds = 0;
  for (int kind = 0; kind < FP8_KIND_LIMIT; kind++) {
    const fp8_op_info *info = fp8_op_info_of(kind);
    if (!info) continue;
    assert_named(&fp8d__v1__kind__descriptor, kind, info->name);
    kinds++;
  }
  for (int bit = 0; bit < FP8_OPTION_COUNT; bit++)
    assert_named(&fp8d__v1__option__descriptor, 1 << bit, fp8_option_names[bit]);
  ck_assert_uint_eq(fp8d__v1__option__descriptor.n_values, FP8_OPTION_COUNT + 1);
  ck_assert_uint_eq(fp8d__v1__kind__descriptor.n_values, kinds + 1);
  for (fp8_role role = 0; role < FP8_ROLE_COUNT; role++)
    assert_named(&fp8d__v1__role__descriptor, (int)role + 1, fp8_role_name(role));
  ck_assert_uint_eq(fp8d__v1__role__descriptor.n_values, FP8_ROLE_COUNT + 1);
#define X(name, number, text, bytes) assert_named(&fp8d__v1__dtype__descriptor, number, text);
  FP8D_DTYPES(X)
#undef X
#define X(name, number, text) assert_named(&fp8d__v1__status__descriptor, number, text);
  FP8D_STATUSES(X)
#undef X
#define SAME(type, theirs, ours) assert_named(&fp8d__v1__##type##__descriptor, ours, #theirs);
#define OPTION(name) SAME(option, name, FP8D_##name)
#define PART(name) SAME(part, name, FP8D_PART_##name)
  OPTION(POW2) OPTION(NO_SATURATE) OPTION(MX_FLOOR) OPTION(ACCUMULATE) OPTION(NAN_IS_INF);
  OPTION(FROM_SCALE) OPTION(SQUARES) OPTION(L2_DECAY) OPTION(KEEP_STEP) OPTION(MOST_RECENT);
  OPTION(KEEP_TRANSPOSE) OPTION(MX) OPTION(NO_SCALES) OPTION(RECONCILE) OPTION(FINITE);
  OPTION(KEEP_INF) OPTION(ALLOW_ZERO);
  PART(DATA) PART(SCALE) PART(SCALE_INV) PART(AMAX) PART(HISTORY) PART(STORAGE);
}
END_TEST

/* Every byte after the lists is set, so a parameter that the codec lacks shows as a difference. */
START_TEST(every_parameter_survives) {
  fp8d_op op = FP8D_OP(FP8D_OP_RECIPE_CREATE);
  uint64_t seed = 1;
  for (size_t at = offsetof(fp8d_op, tile); at < offsetof(fp8d_op, weight); at++)
    ((uint8_t *)&op)[at] = (uint8_t)(test_random(&seed) % 63 + 1);
  op.options = FP8D_POW2 | FP8D_MX;
  op.recipe = "r\xC3\xA9sum\xC3\xA9\n";
  const int64_t deadline_ns = fp8_now_ns() + 3600000000000;
  round_trip(&op, 1, deadline_ns);
  fp8d_op *got = far.decoded.ops;
  ck_assert_str_eq(got->recipe, op.recipe);
  got->recipe = op.recipe;
  ck_assert_mem_eq(got, &op, sizeof op);
  ck_assert_int_ge(far.decoded.deadline_ns, deadline_ns);
}
END_TEST

START_TEST(every_place_survives) {
  static float host[24];
  const fp8d_tensor given[] = {
      {FP8D_F32, 3, .shape = {2, 3, 4}, .data = host},
      {FP8D_BF16, 1, .shape = {100}, .is_shard = 1, .first = 7, .count = 9, .data = host + 1},
      {FP8D_E5M2, 8, .shape = {1, 1, 1, 1, 1, 1, 1, 5}, .data = near_region + 13},
      {.place = FP8D_RESIDENT, .part = FP8D_PART_HISTORY, .name = "first"},
      {FP8D_F16, 2, .shape = {0, 1LL << 40}},
      {FP8D_I32, 0, .place = FP8D_TEMP, .temp = 77},
      {0},
      {FP8D_F32, 1, .shape = {4}, .is_shard = 1, .place = FP8D_RESIDENT, .name = "second"}};
  const size_t count = sizeof given / sizeof *given;
  round_trip(&FP8D_OP(FP8D_OP_ZERO, .x = {given, count}), 1, 0);
  const fp8d_op *op = far.decoded.ops;
  ck_assert_uint_eq(op->x.count, count);
  const fp8d_tensor *got = op->x.tensors;
  ck_assert_ptr_eq(got[1].data, (char *)got[0].data + sizeof *host);
  ck_assert_ptr_eq(got[2].data, far.region + 13);
  ck_assert_str_eq(got[3].name, "first");
  ck_assert_str_eq(got[7].name, "second");
  for (size_t i = 0; i < count; i++) {
    ck_assert(got[i].dtype == given[i].dtype && got[i].rank == given[i].rank);
    ck_assert(got[i].place == given[i].place && got[i].part == given[i].part);
    ck_assert(got[i].temp == given[i].temp && got[i].is_shard == given[i].is_shard);
    ck_assert(got[i].first == given[i].first && got[i].count == given[i].count);
    ck_assert_mem_eq(got[i].shape, given[i].shape, sizeof given->shape);
  }
  ck_assert(op->format == FP8D_E4M3FN && op->dtype == FP8D_F32 && !op->recipe);
  ck_assert_int_eq(far.decoded.deadline_ns, 0);
}
END_TEST

START_TEST(results_carry_status_outcome_and_report) {
  const fp8d_error failure = {FP8D_DEADLINE, FP8D_OUTCOME_UNKNOWN, "late \x1B[2J"};
  proto_result result;
  char *report = NULL;
  proto_encode_result(&failure, NULL, &result);
  ASSERT_FAILS(proto_decode_result(&result.message, &report, &test_error), FP8D_DEADLINE,
               "late \\x1B[2J");
  ck_assert_int_eq(test_error.outcome, FP8D_OUTCOME_UNKNOWN);
  result.error.status = 999;
  result.error.outcome = FP8D__V1__OUTCOME__OUTCOME_NOT_RUN;
  ASSERT_FAILS(proto_decode_result(&result.message, &report, &test_error), FP8D_INTERNAL, "late");
  ck_assert_int_eq(test_error.outcome, FP8D_NOT_RUN);
  proto_encode_result(NULL, "{}", &result);
  ASSERT_OK(proto_decode_result(&result.message, &report, &test_error));
  ck_assert_str_eq(report, "{}");
  free(report);
}
END_TEST

TEST_CASES(codec) {
  tcase_add_test(cases, enums_agree_with_the_tables);
  tcase_add_test(cases, every_parameter_survives);
  tcase_add_test(cases, every_place_survives);
  tcase_add_test(cases, results_carry_status_outcome_and_report);
}
