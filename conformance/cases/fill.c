/* Seeded content. Values are made as bits, which is quick and reaches every one of them. */
#include "conformance/cases/fill.h"

typedef struct encoding {
  int size, mantissa_bits;
  int64_t one, largest, sign; /* as bits */
} encoding;

static encoding encoding_of(fp8d_dtype dtype) {
  switch (dtype) {
  case FP8D_F32: return (encoding){4, 23, 0x3F800000, 0x7F7FFFFF, 0x80000000};
  case FP8D_F16: return (encoding){2, 10, 0x3C00, 0x7BFF, 0x8000};
  case FP8D_BF16: return (encoding){2, 7, 0x3F80, 0x7F7F, 0x8000};
  default: return (encoding){1, 2, 0x40, ref_format_of(dtype)->max_code, 0x80};
  }
}

static void store_bits(char *data, int64_t index, int size, uint32_t bits) {
  switch (size) {
  case 4: memcpy(data + 4 * index, &bits, 4); break;
  case 2: memcpy(data + 2 * index, &(uint16_t){(uint16_t)bits}, 2); break;
  default: data[index] = (char)bits;
  }
}

/* A magnitude near `centre`. The upward tail gives most tiles an amax of their own. */
static int64_t near(const encoding *e, int64_t centre, uint64_t random) {
  const int64_t binade = (int64_t)1 << e->mantissa_bits;
  const int64_t down = (random >> 24 & 7) ? (random >> 27 & 1) : (random >> 27 & 31);
  const int64_t up = __builtin_ctzll(random >> 32 | 1 << 30);
  const int64_t bits = centre + (int64_t)(random & (binade - 1)) - down * binade + up * binade / 4;
  return bits < 0 ? -bits % binade : fp8_min(bits, e->largest);
}

static int64_t centre_of(const encoding *e, conf_fill fill, uint64_t random) {
  const int64_t binade = (int64_t)1 << e->mantissa_bits;
  if (fill == CONF_FILL_TINY) return binade / 2;
  if (fill == CONF_FILL_HUGE) return e->largest - 3 * binade;
  return e->one + ((int64_t)(random % 12) - 8) * binade;
}

static void fill_near(const fp8d_tensor *tensor, conf_fill fill, uint64_t state) {
  const encoding e = encoding_of(tensor->dtype);
  const int64_t count = fp8_tensor_range(tensor).count;
  const int64_t centre = centre_of(&e, fill, conf_case_random(&state));
  bool zeros = false;
  for (int64_t i = 0; i < count; i++) {
    const uint64_t random = conf_case_random(&state);
    if (fill == CONF_FILL_SPARSE && i % 100 == 0) zeros = random % 4 != 0;
    int64_t bits = zeros ? 0 : near(&e, centre, random);
    if (fill == CONF_FILL_FINITE) bits = (int64_t)((random & UINT32_MAX) * (e.largest + 1) >> 32);
    /* A negative zero is NaN in some FP8 formats. */
    if (bits || e.size > 1) bits |= e.sign * (int64_t)(random >> 63);
    store_bits(tensor->data, i, e.size, (uint32_t)bits);
  }
}

static void fill_bits(const fp8d_tensor *tensor, uint64_t state) {
  const int64_t bytes = fp8_tensor_bytes(tensor);
  for (int64_t at = 0; at < bytes; at += 8) {
    const uint64_t random = conf_case_random(&state);
    memcpy((char *)tensor->data + at, &random, (size_t)fp8_min(8, bytes - at));
  }
}

static void fill_in_order(const fp8d_tensor *tensor, conf_fill fill, uint32_t variant) {
  const encoding e = encoding_of(tensor->dtype);
  const int64_t count = fp8_tensor_range(tensor).count;
  for (int64_t i = 0; i < count; i++) {
    uint32_t bits = (uint32_t)(e.one - e.one / 3);
    if (fill == CONF_FILL_COUNTING) bits = variant * CONF_COUNTING_CHUNK + (uint32_t)i;
    if (fill == CONF_FILL_BOUNDARIES) bits = (uint32_t)((i / 3 << variant) + i % 3 - 1);
    store_bits(tensor->data, i, e.size, bits);
  }
}

fp8d_list conf_fill_with(conf_fixture *fixture, fp8d_list list, conf_fill fill) {
  for (size_t i = 0; i < list.count; i++) {
    const fp8d_tensor *tensor = &list.tensors[i];
    /* Not from the fixture's sequence, so that a shrunk case keeps its values. */
    const uint64_t state = fixture->spec.seed ^ (uint64_t)tensor->temp << 40;
    if (fill == CONF_FILL_BITS)
      fill_bits(tensor, state);
    else if (fill >= CONF_FILL_CONSTANT)
      fill_in_order(tensor, fill, (uint32_t)fixture->spec.variant);
    else
      fill_near(tensor, fill, state);
  }
  return list;
}

/* Runs the statement with `tensor` and `address` set. */
#define EACH_ELEMENT(list)                                                                         \
  for (const fp8d_tensor *tensor = (list).tensors, *end = tensor + (list).count; tensor < end;     \
       tensor++)                                                                                   \
    for (char *address = tensor->data, *stop = address + fp8_tensor_bytes(tensor); address < stop; \
         address += fp8_dtype_bytes(tensor->dtype))

fp8d_list conf_fill_value(fp8d_list list, double value) {
  EACH_ELEMENT(list) ref_write(tensor->dtype, address, value);
  return list;
}

fp8d_list conf_make_positive(fp8d_list list) {
  EACH_ELEMENT(list) {
    ref_write_float(FP8D_F32, address, fabsf(ref_read_float(FP8D_F32, address)));
  }
  return list;
}

static float next_scale(conf_fixture *fixture) {
  switch (fixture->spec.scale) {
  case CONF_SCALE_ONE: return 1;
  case CONF_SCALE_THIRD: return 1.0F / 3;
  case CONF_SCALE_LARGE: return 1000.7F;
  case CONF_SCALE_TINY: return 0x1.7p-120F;
  case CONF_SCALE_HUGE: return 0x1.3p+122F;
  default: return ref_float((uint32_t)((124 << 23) + conf_pick(fixture, 14 << 23)));
  }
}

fp8d_list conf_fill_scales(conf_fixture *fixture, fp8d_list list, bool powers_of_two) {
  EACH_ELEMENT(list) {
    const uint32_t bits = ref_bits(next_scale(fixture));
    if (tensor->dtype == FP8D_F32)
      store_bits(address, 0, 4, powers_of_two ? bits >> 23 << 23 : bits);
    else if (fixture->spec.fill == CONF_FILL_COUNTING)
      store_bits(address, 0, 1, (uint32_t)(address - (char *)tensor->data));
    else
      store_bits(address, 0, 1, fixture->spec.fill == CONF_FILL_BITS ? bits : bits >> 23);
  }
  return list;
}

static void plant(const conf_case *spec, const fp8d_tensor *tensor, int64_t index) {
  const float sign = spec->seed % 2 ? -1 : 1;
  const float value = sign * (spec->plant == CONF_PLANT_NAN   ? NAN
                              : spec->plant == CONF_PLANT_INF ? INFINITY
                                                              : 30000);
  char *address = conf_element_of(tensor, index);
  if (ref_is_fp8(tensor->dtype))
    *(uint8_t *)address =
        ref_encode(ref_format_of(tensor->dtype), value, spec->plant == CONF_PLANT_PEAK);
  else
    ref_write(tensor->dtype, address, value);
}

fp8d_list conf_plant_in(const conf_fixture *fixture, fp8d_list list) {
  if (fixture->spec.plant == CONF_PLANT_NONE) return list;
  int64_t total = 0;
  for (size_t i = 0; i < list.count; i++) total += fp8_tensor_range(&list.tensors[i]).count;
  int64_t index = (total - 1) * fixture->spec.spot / CONF_AT_LAST;
  for (size_t i = 0; i < list.count && index >= 0; i++) {
    const int64_t count = fp8_tensor_range(&list.tensors[i]).count;
    if (index < count) plant(&fixture->spec, &list.tensors[i], index);
    index -= count;
  }
  return list;
}
