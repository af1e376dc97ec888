/* Stochastic rounding. */
#include "conformance/reference/operands.h"

static uint64_t word_at(const char *address) {
  uint64_t word;
  memcpy(&word, address, sizeof word);
  return word;
}

static uint64_t number_of(const fp8d_op *op, size_t i, uint64_t position) {
  if (!op->numbering.count) return position;
  const char *words = op->numbering.count > 1
                          ? op->numbering.tensors[i].data
                          : (char *)op->numbering.tensors->data + i * sizeof(fp8d_numbering);
  const uint64_t first = word_at(words), run = word_at(words + 8), stride = word_at(words + 16);
  return first + (run ? position / run * stride + position % run : position);
}

uint32_t ref_noise(const fp8d_op *op, size_t i, uint64_t step, int64_t position) {
  uint64_t key = word_at(ref_view_at(ref_view_scalar(op->seed, i), 0));
  key += (step + 1) * 0x9E3779B97F4A7C15;
  key ^= key >> 30;
  key *= 0xBF58476D1CE4E5B9;
  key ^= key >> 27;
  key *= 0x94D049BB133111EB;
  key ^= key >> 31;
  const uint64_t element = number_of(op, i, (uint64_t)position);
  uint32_t bits = (uint32_t)(element / 2 + key);
  bits ^= bits >> 16;
  bits *= 0x21F0AAAD;
  bits ^= (uint32_t)((element / 2 >> 32) + (key >> 32));
  bits ^= bits >> 15;
  bits *= 0x735A2D97;
  bits ^= bits >> 15;
  return element % 2 ? bits / 65536 : bits % 65536;
}

float ref_round_stochastic(float value, uint32_t noise, int mantissa_bits, float least_normal) {
  if (!isfinite(value)) return value;
  const double step = ldexp(1, ilogbf(fmaxf(fabsf(value), least_normal)) - mantissa_bits);
  const double below = floor(fabsf(value) / step), fraction = fabsf(value) / step - below;
  const double rounded = (below + (floor(fraction * 65536) + noise >= 65536)) * step;
  return copysignf(rounded < 0x1p128 ? (float)rounded : INFINITY, value);
}

/* Codes count equal steps through two binades, so code 9 is the ninth step only with 3 bits. */
float ref_round_to_format(float value, uint32_t noise, const ref_format *format) {
  const int mantissa_bits = format->values[9] == 9 * format->values[1] ? 3 : 2;
  return ref_round_stochastic(value, noise, mantissa_bits, format->values[1 << mantissa_bits]);
}
