/* Adam, SGD, and reconciling. A pack of each of their operands puts enough loads in flight. */
#include "cuda/kernels/noise.cuh"
#include "cuda/kernels/tiles.cuh"
#include "cuda/kernels/watch.cuh"

namespace {

KERNEL_DEVICE Floats load_floats(const void *data, int dtype, int64_t index, uint32_t mask) {
  return floats_of(load_raw(data, dtype, index, mask), dtype);
}

/* A weight, and the elements in which it is not what `source` rounds to. */
struct Edits {
  Floats weight;
  uint32_t mask = 0;

  KERNEL_DEVICE Edits(const Floats &source, const void *data, int dtype, int64_t index,
                      uint32_t exists)
      : weight(load_floats(data, dtype, index, exists)) {
    const Floats rounded = floats_of(raw_of(source, dtype), dtype);
    KERNEL_UNROLL
    for (int i = 0; i < KERNEL_PACK; i++) mask |= (uint32_t)(rounded.at[i] != weight.at[i]) << i;
    mask &= exists;
  }
};

KERNEL_DEVICE uint64_t next_step(const kernel_adam &adam) {
  return (uint64_t)*global(adam.step) + 1;
}

KERNEL_DEVICE fp8_adam_rule rule_of(const kernel_job &job) {
  const kernel_adam &adam = job.adam;
  return {fp8_moment_at(adam.beta1, (int64_t)next_step(adam)),
          fp8_moment_at(adam.beta2, (int64_t)next_step(adam)),
          value_or(adam.unscale, 1),
          adam.total ? fp8_clip_factor(*global(adam.total), adam.max_norm) : 1,
          value_or(adam.lr_tensor, adam.lr),
          adam.epsilon,
          adam.weight_decay,
          (job.options & FP8D_L2_DECAY) != 0};
}

KERNEL_DEVICE uint32_t half_of(const RawPack &raw, int i) {
  const uint32_t words[] = {raw.low.x, raw.low.y, raw.low.z, raw.low.w};
  return words[i / 2] >> (i % 2 * 16) & 0xFFFF;
}

template <bool compact>
KERNEL_DEVICE Floats load_masters(const kernel_job &job, int64_t index, uint32_t mask) {
  if (compact && job.adam.remainders) {
    const RawPack high = load_raw(job.x, FP8D_BF16, index, mask);
    const RawPack low = load_raw(job.adam.remainders, FP8D_I16, index, mask);
    return floats_from(
        [&](int i) { return fp8_join_master(half_of(high, i), (int16_t)half_of(low, i)); });
  }
  const Floats masters =
      load_floats(job.x, compact ? (int)job.x_dtype : (int)FP8D_F32, index, mask);
  if (!(job.options & FP8D_RECONCILE && job.out && fp8_is_float((fp8d_dtype)job.out_dtype)))
    return masters;
  const Edits edits(masters, job.out, job.out_dtype, index, mask);
  return floats_from(
      [&](int i) { return edits.mask >> i & 1 ? edits.weight.at[i] : masters.at[i]; });
}

template <bool compact>
KERNEL_DEVICE void store_masters(const kernel_job &job, int64_t index, uint32_t mask,
                                 const Floats &masters) {
  if (!compact || !job.adam.remainders)
    return store_floats(job.x, compact ? (int)job.x_dtype : (int)FP8D_F32, index, mask, masters);
  const auto split = [&](int i) { return fp8_split_master(masters.at[i]); };
  store_raw(job.x, FP8D_BF16, index, mask, halves_from([&](int i) { return split(i) >> 16; }));
  store_raw(job.adam.remainders, FP8D_I16, index, mask,
            halves_from([&](int i) { return split(i) & 0xFFFF; }));
}

/* One of the two moments. `dtype` is that of the first. */
template <bool second> struct Moment {
  static constexpr fp8d_dtype format = second ? FP8D_E5M2 : FP8D_E4M3FN;
  const kernel_adam &adam;
  int dtype;

  KERNEL_DEVICE void *data() const { return second ? adam.v : adam.m; }

  KERNEL_DEVICE uint8_t *scale(int64_t index) const {
    return global((second ? adam.v_scales : adam.m_scales) + index / FP8_MOMENT_GROUP);
  }

  KERNEL_DEVICE Floats load(int64_t index, uint32_t mask) const {
    if (dtype != FP8D_E4M3FN) return load_floats(data(), dtype, index, mask);
    return times(decode(load_bytes(data(), index, mask), format),
                 mask ? fp8_decode_e8m0(*scale(index)) : 0);
  }

  /* For FP8, every thread of the warp must call this. The threads of a group have all read its old
   * scale by the time that they know the new one. */
  KERNEL_DEVICE void store(int64_t index, uint32_t mask, const Floats &values,
                           const Noise &noise) const {
    if (dtype == FP8D_BF16)
      return store_raw(data(), dtype, index, mask, halves_from([&](int i) {
                         return fp8_bf16_stochastic(values.at[i], noise.at[i]);
                       }));
    uint32_t amax = 0;
    KERNEL_UNROLL
    for (const float value : values.at) amax = Larger()(amax, fp8_bits(value) & FP8_F32_ABS);
    amax = warp_reduce(amax, FP8_MOMENT_GROUP / KERNEL_PACK, Larger());
    const uint8_t byte = fp8_mx_byte(fp8_from_bits(amax), fp8_format_of(format).max, false);
    if (mask && index % FP8_MOMENT_GROUP == 0) *scale(index) = byte;
    store_bytes(data(), index, mask, bytes_from([&](int i) {
                  const float scaled =
                      second ? fp8_scale_second_moment(values.at[i], fp8_mx_scale(byte))
                             : values.at[i] * fp8_mx_scale(byte);
                  return fp8_encode_stochastic(scaled, noise.at[i], fp8_format_of(format), true);
                }));
  }
};

/* Unless `compact`, all of the state is f32. */
template <bool compact> KERNEL_DEVICE void adam_run(const kernel_job &job, const Run &run) {
  const kernel_adam &adam = job.adam;
  const fp8_adam_rule rule = rule_of(job);
  const bool casts = job.out && fp8_is_fp8((fp8d_dtype)job.out_dtype);
  const float scale = casts ? value_or((const float *)job.scale, 1) : 1;
  const bool stochastic = compact && adam.seed;
  const uint64_t key = stochastic ? fp8_noise_key(*global(adam.seed), next_step(adam)) : 0;
  Watch watch;
  const auto update = [&](int64_t index, uint32_t mask) {
    if (compact) forget_job();
    const int dtype = compact ? (int)adam.m_dtype : (int)FP8D_F32;
    const Moment<false> first = {adam, dtype};
    const Moment<true> second = {adam, dtype};
    Floats p = load_masters<compact>(job, index, mask);
    Floats m = first.load(index, mask);
    Floats v = second.load(index, mask);
    const Floats grad = load_floats(adam.grad, adam.grad_dtype, index, mask);
    KERNEL_UNROLL
    for (int i = 0; i < KERNEL_PACK; i++)
      fp8_adam_update(&rule, grad.at[i], &p.at[i], &m.at[i], &v.at[i]);
    store_masters<compact>(job, index, mask, p);
    p = masked(p, mask);
    watch.see(p, job.options);
    if (casts)
      store_bytes(job.out, index, mask, encode(times(p, scale), job));
    else if (job.out)
      store_floats(job.out, job.out_dtype, index, mask, p);
    if (stochastic) {
      const fp8d_numbering numbering = adam.numbering ? *global(adam.numbering) : fp8d_numbering{};
      const Noise noise(key, numbering, job.first + index, job.first);
      first.store(index, mask, m, noise);
      second.store(index, mask, v, noise);
    } else {
      store_floats(adam.m, dtype, index, mask, m);
      store_floats(adam.v, dtype, index, mask, v);
    }
  };
  for_each_own_pack(job, run, update, compact && adam.m_scales);
  watch.report(job);
}

} // namespace

KERNEL_KERNEL(adam, 2) {
  for_each_run(work, [](const kernel_job &job, const Run &run) { adam_run<false>(job, run); });
}

KERNEL_KERNEL(compact_adam, 2) {
  for_each_run(work, [](const kernel_job &job, const Run &run) { adam_run<true>(job, run); });
}

KERNEL_KERNEL(sgd, 3) {
  for_each_run(work, [](const kernel_job &job, const Run &run) {
    const kernel_sgd &sgd = job.sgd;
    fp8_sgd_rule rule = sgd.rule;
    rule.unscale = value_or(sgd.unscale, 1);
    for_each_own_pack(job, run, [&](int64_t index, uint32_t mask) {
      Floats p = load_floats(job.x, job.x_dtype, index, mask);
      Floats m = sgd.m ? load_floats(sgd.m, sgd.m_dtype, index, mask) : Floats{};
      const Floats grad = load_floats(sgd.grad, sgd.grad_dtype, index, mask);
      KERNEL_UNROLL
      for (int i = 0; i < KERNEL_PACK; i++) fp8_sgd_update(&rule, grad.at[i], &p.at[i], &m.at[i]);
      store_floats(job.x, job.x_dtype, index, mask, p);
      if (sgd.m) store_floats(sgd.m, sgd.m_dtype, index, mask, m);
    });
  });
}

KERNEL_KERNEL(reconcile, 3) {
  for_each_run(work, [](const kernel_job &job, const Run &run) {
    const uint32_t first_scale = job.scale ? load_scale(job, 0) : 0;
    const auto source = [&](int64_t index, uint32_t mask) {
      if (!job.scale) return load_floats(job.x, FP8D_F32, index, mask);
      const PackScales scales(job, first_scale, index, mask);
      return scales.apply(job, index, mask, decode(load_bytes(job.x, index, mask), job.x_dtype));
    };
    for_each_own_pack(job, run, [&](int64_t index, uint32_t mask) {
      const Edits edits(source(index, mask), job.tiling.weight, job.weight_dtype, index, mask);
      store_floats(job.out, FP8D_F32, index, edits.mask, edits.weight);
    });
  });
}
