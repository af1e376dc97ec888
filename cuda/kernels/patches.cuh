/* Work in two dimensions. An item is a panel: a rectangle of one matrix. A block goes through it in
 * patches of at most 128 x 128 elements, of which each thread holds a square of 8 packs. */
#pragma once

#include "cuda/kernels/tiles.cuh"

constexpr int patch_packs = KERNEL_PATCH / KERNEL_PACK;
static_assert(patch_packs * patch_packs == KERNEL_THREADS, "a square for each thread");

struct Rectangle {
  int64_t matrix, row, col;
  int rows, cols;

  /* The index into x of an element of the rectangle; outside [0, count) if a shard lacks it. */
  KERNEL_DEVICE int64_t index(const kernel_job &job, int down, int across) const {
    const fp8_grid &grid = job.tiling.grid;
    return (matrix * grid.rows + row + down) * grid.cols + col + across - job.first;
  }

  KERNEL_DEVICE int64_t transposed_index(const kernel_job &job, int down, int across) const {
    const fp8_grid &grid = job.tiling.grid;
    return (matrix * grid.cols + col + across) * grid.rows + row + down;
  }

  KERNEL_DEVICE Rectangle patch(int down, int across) const {
    return {matrix, row + down, col + across, min(rows - down, KERNEL_PATCH),
            min(cols - across, KERNEL_PATCH)};
  }

  KERNEL_DEVICE bool is_inside(const kernel_job &job) const {
    return index(job, 0, 0) >= 0 && index(job, rows - 1, cols - 1) < job.count;
  }
};

static KERNEL_DEVICE Rectangle panel_of(const kernel_job &job, int64_t item) {
  const kernel_panels &panels = job.tiling.panels;
  const int64_t own_band = divide(item, panels.by_across);
  const int64_t band = panels.first_down + own_band;
  const int64_t matrix = divide(band, panels.by_down);
  const int64_t row = (band - matrix * panels.down) * panels.rows;
  const int64_t col = (panels.first_across + item - own_band * panels.across) * panels.cols;
  return {matrix, row, col, (int)fp8_min(panels.rows, job.tiling.grid.rows - row),
          (int)fp8_min(panels.cols, job.tiling.grid.cols - col)};
}

static KERNEL_DEVICE bool holds(const kernel_job &job, int64_t index) {
  return (uint64_t)index < (uint64_t)job.count;
}

/* The masks of a thread's 8 packs, a byte each. Element j of pack k has the index
 * `index` + k * `packs_apart` + j * `elements_apart`. */
static KERNEL_DEVICE uint64_t masks_of(const kernel_job &job, const Rectangle &patch, int packs,
                                       int elements, int64_t index, int64_t packs_apart,
                                       int64_t elements_apart) {
  if (packs <= 0) return 0;
  uint64_t masks =
      (0x0101010101010101U >> (8 * max(KERNEL_PACK - packs, 0))) * mask_between(0, elements);
  if (patch.is_inside(job)) return masks;
  KERNEL_ROLLED
  for (int bit = 0; bit < 64 && masks >> bit; bit++)
    if (!holds(job, index + bit / 8 * packs_apart + bit % 8 * elements_apart))
      masks &= ~((uint64_t)1 << bit);
  return masks;
}

/* Eight packs, each `apart` elements after the one before. */
struct Square {
  int64_t start, apart;
  uint64_t masks;

  KERNEL_DEVICE int64_t index(int k) const { return start + k * apart; }
  KERNEL_DEVICE uint32_t mask(int k) const { return mask_of(*this, k); }
};

/* Where this thread's square starts within a patch. */
static KERNEL_DEVICE int square_row() { return thread_index() / patch_packs * KERNEL_PACK; }
static KERNEL_DEVICE int square_col() { return thread_index() % patch_packs * KERNEL_PACK; }

static KERNEL_DEVICE Square square_of(const kernel_job &job, const Rectangle &patch) {
  const int64_t start = patch.index(job, square_row(), square_col());
  const int64_t cols = job.tiling.grid.cols;
  return {
      start, cols,
      masks_of(job, patch, patch.rows - square_row(), patch.cols - square_col(), start, cols, 1)};
}

/* Transposes 4 x 4 bytes. */
static KERNEL_DEVICE uint4 transpose_quad(uint32_t a, uint32_t b, uint32_t c, uint32_t d) {
  const uint32_t ab_low = __byte_perm(a, b, 0x5140);
  const uint32_t ab_high = __byte_perm(a, b, 0x7362);
  const uint32_t cd_low = __byte_perm(c, d, 0x5140);
  const uint32_t cd_high = __byte_perm(c, d, 0x7362);
  return {__byte_perm(ab_low, cd_low, 0x5410), __byte_perm(ab_low, cd_low, 0x7632),
          __byte_perm(ab_high, cd_high, 0x5410), __byte_perm(ab_high, cd_high, 0x7632)};
}

/* Squares on their way to the thread that mirrors their owner. The exclusive or spreads both the
 * writes and the reads over all banks. */
struct Exchange {
  uint2 packs[KERNEL_PACK][patch_packs][patch_packs];

  KERNEL_DEVICE uint2 &at(int k, int across, int down) { return packs[k][across][down ^ across]; }
};

/* Writes a patch of bytes, of which each thread has its square's rows, to `transposed`. */
static KERNEL_DEVICE void store_transposed(const kernel_job &job, const Rectangle &patch,
                                           const uint2 (&rows)[KERNEL_PACK]) {
  KERNEL_SHARED(Exchange, exchange);
  const int high = thread_index() / patch_packs;
  const int low = thread_index() % patch_packs;
  KERNEL_UNROLL
  for (int half = 0; half < 2; half++) {
    const auto word = [&](int k) { return half ? rows[k].y : rows[k].x; };
    const uint4 top = transpose_quad(word(0), word(1), word(2), word(3));
    const uint4 bottom = transpose_quad(word(4), word(5), word(6), word(7));
    exchange.at(4 * half, low, high) = {top.x, bottom.x};
    exchange.at(4 * half + 1, low, high) = {top.y, bottom.y};
    exchange.at(4 * half + 2, low, high) = {top.z, bottom.z};
    exchange.at(4 * half + 3, low, high) = {top.w, bottom.w};
  }
  __syncthreads();
  const int down = square_col();
  const int across = square_row();
  const Square mirror = {patch.transposed_index(job, down, across), job.tiling.grid.rows,
                         masks_of(job, patch, patch.cols - across, patch.rows - down,
                                  patch.index(job, down, across), 1, job.tiling.grid.cols)};
  KERNEL_UNROLL
  for (int k = 0; k < KERNEL_PACK; k++)
    store_bytes(job.tiling.transposed, mirror.index(k), mirror.mask(k), exchange.at(k, high, low));
  __syncthreads();
}
