/* Noise, and the cast that rounds by it. */
#include "cpu/simd/stochastic.h"

/* The steps of fp8_noise_of_pair, with a pair in each lane. */
static void noise(uint64_t key, uint64_t first, int64_t count, uint16_t *out) {
  int64_t at = (int64_t)(first % 2);
  if (at) out[0] = fp8_noise(key, first);
  const uint64_t pair = (first + (uint64_t)at) / 2;
  const uint32_t upper = (uint32_t)(pair >> 32) + (uint32_t)(key >> 32);
  vu32 counters = (vu32)v_lane_numbers() + ((uint32_t)pair + (uint32_t)key);
  for (; at + 2 * LANES <= count; at += 2 * LANES, counters += LANES) {
    vu32 bits = ((counters ^ counters >> 16) * FP8_NOISE_FIRST_FACTOR) ^ upper;
    bits = (bits ^ bits >> 15) * FP8_NOISE_SECOND_FACTOR;
    v_store(out + at, (vi32)(bits ^ bits >> 15));
  }
  if (at < count) cpu_portable.noise(key, first + (uint64_t)at, count - at, out + at);
}

/* Returns the largest |x|. The codes are right if that is finite. */
CPU_SPECIALIZED uint32_t encode_blocks(fp8d_dtype from, const cpu_span span) {
  const fp8_format format = fp8_format_of(span.to);
  vi32 peak = {0};
  for (int64_t at = 0; at < span.count; at += BLOCK) {
    prefetch(span.x + at * float_bytes(from), span.ahead, BLOCK * float_bytes(from));
    const float scale =
        cpu_get_f32(span.scales, (uint32_t)at / (uint32_t)fp8_min(span.width, span.count));
    vi32 x[4];
    vi32 codes[4];
    EACH(i, 4) {
      x[i] = (vi32)v_load_floats(from, span.x, at + i * LANES);
      const vi32 magnitude = v_magnitude((vf32)x[i]);
      const vu32 noise = v_load_u16(span.noise + at + i * LANES);
      peak = v_max_i32(peak, magnitude);
      codes[i] = v_round_stochastic((vi32)((vf32)magnitude * scale), noise, format);
    }
    const vi32 bytes = v_min_u8(v_pack_block(codes), v_all_bytes(format.max_code));
    vi32 signs = v_pack_block(x) & v_all_bytes(0x80);
    if (format.unsigned_zero) signs &= ~v_equal_bytes(bytes, v_all(0));
    v_store(span.out + at, v_order_bytes(bytes | signs));
  }
  return v_highest(peak);
}

/* Statistics, casts that do not saturate, tiles that cut a block, and spans with Inf or NaN are
 * left to the portable kernel. */
static void encode_stochastic(const cpu_span *span, cpu_findings *findings, fp8d_stats *stats) {
  const bool is_one_tile = span->width >= span->count;
  int64_t done = 0;
  if (!stats && span->saturate && (is_one_tile || span->width % BLOCK == 0)) {
    const cpu_span blocks = cpu_span_part(span, 0, span->count - span->count % BLOCK);
    const uint32_t peak = CPU_BY_FLOAT(span->from, encode_blocks, blocks);
    if (peak < FP8_F32_INF) done = blocks.count;
    if (done && peak > findings->amax) findings->amax = peak;
  }
  const cpu_span rest = cpu_span_part(span, done, span->count - done);
  cpu_portable.encode_stochastic(&rest, findings, stats);
}

void TIERED(cpu_add_stochastic)(cpu_kernels *table) {
  table->noise = noise;
  table->encode_stochastic = encode_stochastic;
}
