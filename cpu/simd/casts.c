/* Casts to and from FP8. The loops take whole blocks of finite values. They notice anything else,
 * and then the portable kernel does the span again. */
#include "cpu/simd/vector.h"

/* The loops change scales at multiples of this many elements, or at every one. */
#define SCALE_STEP 32

typedef struct scale_reader {
  const char *next;
  int64_t left, width; /* in elements */
  vf32 scales;
} scale_reader;

FP8_SPECIALIZED scale_reader start_scales(const fp8_span *span) {
  return (scale_reader){.next = span->scales, .left = span->width, .width = span->width};
}

/* Moves to the scales for vector `i` of a block. */
FP8_SPECIALIZED vf32 next_scales(scale_reader *reader, bool per_element, int i) {
  if (per_element) {
    reader->scales = (vf32)v_load(reader->next);
    reader->next += VECTOR_BYTES;
  } else if (i * LANES % SCALE_STEP == 0) {
    reader->scales = v_all_f32(fp8_get_f32(reader->next, 0));
    reader->left -= SCALE_STEP;
    if (reader->left == 0) {
      reader->next += 4;
      reader->left = reader->width;
    }
  }
  return reader->scales;
}

typedef struct encoder {
  vi32 least_normal, weights, code_offset, limit, special, unsigned_zero;
  vf32 shrink;
  int shift;
  bool has_specials, overflows_to_nan;
  fp8_format format;
} encoder;

FP8_SPECIALIZED encoder encoder_of(const fp8_span *span) {
  const fp8_format format = fp8_format_of(span->to);
  const int shift = 7 - format.mantissa_bits;
  const bool overflows_to_nan = !span->saturate && !format.has_inf;
  return (encoder){.least_normal = v_all((uint32_t)(128 - format.bias) << 23),
                   .shrink = (vf32)v_all((uint32_t)(127 - 23 + format.mantissa_bits) << 23),
                   .weights = v_all(1 << 16 | 1 << shift),
                   .code_offset = v_all((128 - format.bias) * 0x00800080U),
                   .limit = v_all_bytes(format.max_code + !span->saturate),
                   .shift = shift,
                   .has_specials = overflows_to_nan || format.unsigned_zero,
                   .overflows_to_nan = overflows_to_nan,
                   .format = format};
}

/* The power of two that a magnitude is rounded under; all subnormal ones share the least. */
FP8_SPECIALIZED vf32 binade_of(const encoder *to, vf32 magnitude) {
  return (vf32)v_max_i32((vi32)magnitude & (int32_t)FP8_F32_INF, to->least_normal);
}

/* Each of `rounded` is a binade plus a count of FP8 steps in its last places. So its upper half
 * has the exponent, its lower half the mantissa, and their weighted sum is the code. */
FP8_SPECIALIZED vi32 magnitude_codes(const encoder *to, const vf32 rounded[4]) {
  vi32 halves[2];
  EACH(i, 2) {
    const vi32 sums = v_pack_u16(v_dot_i16((vi32)rounded[2 * i], to->weights),
                                 v_dot_i16((vi32)rounded[2 * i + 1], to->weights));
    halves[i] = (vi32)(((vu16)sums - (vu16)to->code_offset) >> to->shift);
  }
  return v_pack_u8(halves[0], halves[1]);
}

FP8_SPECIALIZED vi32 finish_codes(const encoder *to, vi32 magnitudes, vi32 signs) {
  const vi32 limited = v_min_u8(magnitudes, to->limit);
  vi32 codes = limited | (signs & v_all_bytes(0x80));
  if (to->has_specials) {
    if (to->format.unsigned_zero) codes &= ~v_equal_bytes(limited, v_all(0));
    if (to->overflows_to_nan)
      codes = v_select(v_equal_bytes(limited, to->limit), v_all_bytes(to->format.nan_code), codes);
  }
  return v_order_bytes(codes);
}

/* Squares are summed in f32 for a few blocks, too few to lose 1e-6, and then in f64. */
typedef struct tally {
  vf32 recent_squares, recent_errors;
  vf64 squares, errors;
  vi32 max_error;
  int64_t kept, zeros_in, zeros_out;
} tally;

#define TALLY_BLOCKS 2

FP8_SPECIALIZED void tally_errors(tally *sums, const encoder *to, vf32 magnitude, vf32 steps,
                                  vf32 scales) {
  const vf32 most = to->shrink * to->format.max;
  const vf32 decoded = (vf32)v_min_i32((vi32)steps, (vi32)most) * (1.0F / to->shrink);
  const vf32 error = magnitude - decoded * (1.0F / scales);
  sums->recent_squares = v_fma(magnitude, magnitude, sums->recent_squares);
  sums->recent_errors = v_fma(error, error, sums->recent_errors);
  sums->max_error = v_max_i32(sums->max_error, v_magnitude(error));
}

FP8_SPECIALIZED void tally_codes(tally *sums, const encoder *to, vi32 codes, vi32 signs) {
  sums->kept += v_count_equal_bytes(codes, v_min_u8(codes, v_all_bytes(to->format.max_code)));
  sums->zeros_out += v_count_equal_bytes(codes, v_all(0));
  sums->zeros_in += v_count_equal_bytes(signs, v_all(0));
}

FP8_SPECIALIZED void tally_widen(tally *sums) {
  sums->squares = v_add_widened(sums->squares, sums->recent_squares);
  sums->errors = v_add_widened(sums->errors, sums->recent_errors);
  sums->recent_squares = sums->recent_errors = (vf32){0};
}

/* Packing saturates, so a byte keeps its lane's sign, and is 0 only if the lane is. */
FP8_SPECIALIZED vi32 pack_signs(const vi32 lanes[4]) {
  return v_pack_i8(v_pack_i16(lanes[0], lanes[1]), v_pack_i16(lanes[2], lanes[3]));
}

/* Returns the largest |x| as bits, and sets `stats` unless it is NULL. */
FP8_SPECIALIZED uint32_t encode_loop(fp8d_dtype from, const fp8_span span, bool per_element,
                                     fp8d_stats *stats) {
  const encoder to = encoder_of(&span);
  const bool stream = may_stream(&span);
  scale_reader reader = start_scales(&span);
  tally sums = {0};
  vi32 peak = {0};
  for (int64_t at = 0; at < span.count; at += BLOCK) {
    prefetch(span.x + at * float_bytes(from), span.ahead, BLOCK * float_bytes(from));
    vi32 x[4];
    vi32 magnitudes[4];
    vf32 rounded[4];
    EACH(i, 4) {
      const vf32 scales = next_scales(&reader, per_element, i);
      x[i] = (vi32)v_load_floats(from, span.x, at + i * LANES);
      magnitudes[i] = v_magnitude((vf32)x[i]);
      peak = v_max_i32(peak, magnitudes[i]);
      const vf32 scaled = (vf32)magnitudes[i] * scales;
      const vf32 binade = binade_of(&to, scaled);
      rounded[i] = v_fma(scaled, to.shrink, binade); /* the FPU rounds to an FP8 step */
      if (stats) tally_errors(&sums, &to, (vf32)magnitudes[i], rounded[i] - binade, scales);
    }
    const vi32 codes = magnitude_codes(&to, rounded);
    v_write(span.out + at, finish_codes(&to, codes, pack_signs(x)), stream);
    if (!stats) continue;
    tally_codes(&sums, &to, codes, pack_signs(magnitudes));
    if (at / BLOCK % TALLY_BLOCKS == TALLY_BLOCKS - 1) tally_widen(&sums);
  }
  if (stats) {
    tally_widen(&sums);
    *stats = (fp8d_stats){.sum_squares = v_total(sums.squares),
                          .error_squares = v_total(sums.errors),
                          .max_error = fp8_from_bits(v_highest(sums.max_error)),
                          .clipped = (double)(span.count - sums.kept),
                          .flushed = (double)(sums.zeros_out - sums.zeros_in)};
  }
  return v_highest(peak);
}

/* What a cast of whole blocks has to report to. */
typedef struct reports {
  fp8_findings *findings;
  fp8d_stats *stats;
} reports;

/* Returns false, and reports nothing, if the portable kernel must do these blocks. */
typedef bool block_cast(const fp8_span *span, reports to);

static bool encode_plain(const fp8_span *span, reports to) {
  const uint32_t peak = span->width == 1
                            ? FP8_BY_FLOAT(span->from, encode_loop, *span, true, NULL)
                            : FP8_BY_FLOAT(span->from, encode_loop, *span, false, NULL);
  if (peak >= FP8_F32_INF) return false;
  if (peak > to.findings->amax) to.findings->amax = peak;
  return true;
}

static bool encode_with_stats(const fp8_span *span, reports to) {
  fp8d_stats stats;
  const uint32_t peak = span->width == 1
                            ? FP8_BY_FLOAT(span->from, encode_loop, *span, true, &stats)
                            : FP8_BY_FLOAT(span->from, encode_loop, *span, false, &stats);
  if (peak != 0 && !is_safe_in_f32(stats.sum_squares)) return false;
  if (stats.max_error != 0 && !is_safe_in_f32(stats.error_squares)) return false;
  if (stats.clipped > 0 && !span->saturate) return false;
  if (peak > to.findings->amax) to.findings->amax = peak;
  fp8_stats_add(to.stats, &stats);
  return true;
}

/* Returns whether all codes are finite. */
FP8_SPECIALIZED bool decode_loop(fp8d_dtype to, const fp8_span span, bool per_element) {
  const fp8_format format = fp8_format_of(span.from);
  const vi32 shift = v_all(23 - format.mantissa_bits);
  const vu32 kept = 0x7FU << (vu32)shift;
  const uint32_t rebias = (uint32_t)(127 - format.bias) << 23;
  const vf32 least_normal = (vf32)v_all(rebias + (1 << 23));
  /* These turn the codes of Inf and NaN into the largest bytes. */
  const vi32 mask = v_all_bytes(format.unsigned_zero ? 0xFF : 0x7F);
  const vi32 flip = v_all_bytes(format.unsigned_zero ? 0x7F : 0);
  const vi32 last_finite = v_all_bytes(format.unsigned_zero ? 0xFE : format.max_code);
  const bool stream = may_stream(&span);
  scale_reader reader = start_scales(&span);
  vi32 highest = last_finite;
  for (int64_t at = 0; at < span.count; at += BLOCK) {
    prefetch(span.x + at, span.ahead, BLOCK);
    highest = v_max_u8(highest, (v_load(span.x + at) & mask) ^ flip);
    vf32 block[4];
    EACH(i, 4) {
      const vu32 codes = (vu32)v_load_i8(span.x + at + i * LANES) << (vu32)shift;
      /* Read as a normal number, a subnormal one lies halfway between its value and the least
       * normal one. Mending that gives less for subnormal codes, and more for all others. */
      const vf32 normal = (vf32)((codes & kept) + rebias);
      const vf32 mended = v_fma(normal, v_all_f32(2), -least_normal);
      const vu32 value = (vu32)v_min_i32((vi32)normal, (vi32)mended) | (codes & ~FP8_F32_ABS);
      block[i] = (vf32)value * next_scales(&reader, per_element, i);
    }
    v_write_block(to, span.out + at * float_bytes(to), block, stream);
  }
  return v_count_equal_bytes(highest, last_finite) == VECTOR_BYTES;
}

static bool decode_blocks(const fp8_span *span, reports to) {
  (void)to;
  return span->width == 1 ? FP8_BY_FLOAT(span->to, decode_loop, *span, true)
                          : FP8_BY_FLOAT(span->to, decode_loop, *span, false);
}

static void cast_portably(const fp8_span *span, reports to) {
  if (to.findings) {
    fp8_portable.encode(span, to.findings, to.stats);
  } else {
    fp8_portable.decode(span);
  }
}

/* Casts up to a block from `first` on, whatever its tiles, as a copy padded with zeros. */
static void cast_padded(const fp8_span *span, int64_t first, block_cast *cast, reports to) {
  fp8_span part = fp8_span_part(span, first, fp8_min(BLOCK, span->count - first));
  float scales[BLOCK];
  const char *scale = part.scales;
  for (int64_t i = 0, left = span->width - first % span->width; i < BLOCK; i++) {
    scales[i] = fp8_get_f32(scale, 0);
    if (--left > 0 || i + 1 >= part.count) continue;
    scale += 4;
    left = span->width;
  }
  part.scales = (const char *)scales;
  part.width = 1;
  vi32 x[4] = {{0}};
  vi32 out[4];
  memcpy(x, part.x, part.count * fp8_dtype_bytes(part.from));
  fp8_span padded = part;
  padded.x = (const char *)x;
  padded.out = (char *)out;
  padded.count = BLOCK;
  padded.stream = false;
  if (cast(&padded, to)) {
    memcpy(part.out, out, part.count * fp8_dtype_bytes(part.to));
  } else {
    cast_portably(&part, to);
  }
}

/* For one tile, or tiles that the loops can follow. */
FP8_SPECIALIZED void cast_regular(const fp8_span *span, block_cast *cast, reports to) {
  fp8_span blocks = *span;
  blocks.count -= span->count % BLOCK;
  if (blocks.count > 0 && !cast(&blocks, to)) cast_portably(&blocks, to);
  if (blocks.count < span->count) cast_padded(span, blocks.count, cast, to);
}

static void cast_span(const fp8_span *span, block_cast *cast, reports to) {
  if (span->width >= span->count || span->width == 1 || span->width % SCALE_STEP == 0) {
    cast_regular(span, cast, to);
  } else if (span->width < BLOCK) {
    for (int64_t first = 0; first < span->count; first += BLOCK) cast_padded(span, first, cast, to);
  } else {
    for (int64_t first = 0; first < span->count; first += span->width) {
      fp8_span tile = fp8_span_part(span, first, fp8_min(span->width, span->count - first));
      tile.stream = false; /* it would write most cache lines in two ways */
      cast_regular(&tile, cast, to);
    }
  }
}

static void encode(const fp8_span *span, fp8_findings *findings, fp8d_stats *stats) {
  cast_span(span, stats ? encode_with_stats : encode_plain, (reports){findings, stats});
}

static void decode(const fp8_span *span) { cast_span(span, decode_blocks, (reports){0}); }

void TIERED(fp8_add_casts)(fp8_kernels *table) {
  table->encode = encode;
  table->decode = decode;
}
