/* Drivers of the casts to and from e2m1. They go through a task in pieces that stay in the first
 * cache. A piece that is no whole number of the kernels' groups is a copy, padded with zeros. */
#include "cpu/worker.h"

enum { UNIT = FP8_FP4_UNIT, PIECE = CPU_FP4_UNITS * UNIT, LARGEST_GROUP = 256 };

/* Whole tiles side by side, or a part of one tile. */
typedef struct piece {
  int64_t offset; /* of its first element, from the task's */
  int64_t rows, cols;
  int64_t tile; /* its first scale, from the task's */
} piece;

typedef struct walk {
  const fp8_task *task;
  int64_t group,
      width; /* of the kernels, and of a tile; a tensor's one tile is as wide as a unit */
  int64_t first_tile;
  bool is_flat;          /* its tiles follow each other in memory, and none is ragged */
  int64_t position, end; /* of the rest */
} walk;

static walk start_walk(const cpu_worker *worker, const fp8_task *task, fp8_range range) {
  const fp8_grid *grid = &task->grid;
  const int64_t width = grid->tiles_down ? task->op->tile.cols : UNIT;
  return (walk){task,
                worker->kernels->fp4->group,
                width,
                fp8_tile_span(grid, task->range).first,
                grid->tile_rows == 1 && grid->cols % width == 0,
                range.first,
                range.first + range.count};
}

/* Only where scales are derived does a piece take all rows of its tiles. */
static bool next_piece(walk *w, piece *next) {
  if (w->position >= w->end) return false;
  const fp8_grid *grid = &w->task->grid;
  const int64_t at = w->position;
  const int64_t col = w->is_flat ? at : at % grid->cols;
  const int64_t in_row = w->is_flat ? w->end - at : fp8_min(grid->cols - col, w->end - at);
  int64_t cols = fp8_min(in_row, col % w->width ? w->width - col % w->width : PIECE);
  if (cols > w->group) cols -= cols % w->group;
  const bool is_tall = grid->tile_rows > 1 && fp8_task_is_fused(w->task);
  const int64_t rows =
      is_tall ? fp8_min(grid->tile_rows, grid->rows - at / grid->cols % grid->rows) : 1;
  int64_t tile = 0;
  if (grid->tiles_down) tile = w->is_flat ? at / w->width : fp8_tile_of(grid, at);
  *next = (piece){at - w->task->range.first, rows, cols, tile - w->first_tile};
  w->position += cols == in_row ? cols + (rows - 1) * grid->cols : cols;
  return true;
}

static int64_t padded_count(const walk *w, const piece *p) {
  return p->cols < w->group ? w->group : p->cols;
}

/* The memory of a padded row. */
typedef struct padding {
  _Alignas(64) char x[LARGEST_GROUP * 4], out[LARGEST_GROUP * 4];
} padding;

static char *out_of(const cpu_span *all, const walk *w, const piece *p, int64_t row) {
  return all->out + fp8_bytes_of(all->to, p->offset + row * w->task->grid.cols);
}

static cpu_span row_of(const cpu_span *all, const walk *w, const piece *p, int64_t row,
                       padding *pad) {
  cpu_span span = *all;
  span.x += fp8_bytes_of(span.from, p->offset + row * w->task->grid.cols);
  span.out = out_of(all, w, p, row);
  span.count = padded_count(w, p);
  if (span.count == p->cols) return span;
  memset(pad->x, 0, fp8_bytes_of(span.from, span.count));
  span.x = memcpy(pad->x, span.x, fp8_bytes_of(span.from, p->cols));
  span.out = pad->out;
  span.stream = false;
  return span;
}

static void finish_row(const cpu_span *all, const walk *w, const piece *p, int64_t row,
                       const cpu_span *span) {
  if (span->count > p->cols)
    memcpy(out_of(all, w, p, row), span->out, fp8_bytes_of(span->to, p->cols));
}

/* Gives each unit of a piece its tile's entry of `stored`: an f32, or what `table` has for a byte.
 */
static void spread_scales(const walk *w, const piece *p, const char *stored, const float *table,
                          float *scales) {
  const int64_t units = fp8_ceil_div(p->cols, UNIT);
  const int shift = w->task->grid.tiles_down ? w->width > UNIT : 62;
  for (int64_t i = 0; i < units && table; i++)
    scales[i] = table[(uint8_t)stored[p->tile + (i >> shift)]];
  for (int64_t i = 0; i < units && !table; i++)
    scales[i] = cpu_get_f32(stored, p->tile + (i >> shift));
  for (int64_t i = units; i < padded_count(w, p) / UNIT; i++) scales[i] = 1;
}

typedef struct quantizer {
  const cpu_worker *worker;
  const fp8_task *task;
  cpu_span all;
  fp8_fp4_rule rule;
  cpu_findings findings;
  padding pad;
  cpu_fp4_scales chosen;
} quantizer;

/* Returns whether the piece is finite. */
static bool find_peaks(quantizer *q, const walk *w, const piece *p, uint32_t *peaks) {
  bool is_finite = true;
  memset(peaks, 0, padded_count(w, p) / UNIT * sizeof *peaks);
  for (int64_t row = 0; row < p->rows; row++) {
    const cpu_span span = row_of(&q->all, w, p, row, &q->pad);
    uint32_t peak = q->worker->kernels->fp4->raise_peaks(&span, peaks);
    is_finite &= peak < FP8_F32_INF;
    if (peak > FP8_F32_INF) peak = cpu_amax_up_to(FP8_F32_INF, span.x, span.from, span.count, 1);
    if (peak > q->findings.amax) q->findings.amax = peak;
  }
  q->findings.nonfinite |= !is_finite;
  return is_finite;
}

/* Returns the kernels that can apply the scales. */
static const cpu_fp4_kernels *settle_scales(quantizer *q, const walk *w, const piece *p) {
  const fp8_task *task = q->task;
  _Alignas(64) uint32_t peaks[CPU_FP4_UNITS];
  const cpu_fp4_kernels *kernels =
      find_peaks(q, w, p, peaks) ? q->worker->kernels->fp4 : &cpu_portable_fp4;
  if (fp8_task_is_fused(task)) {
    const cpu_span span = row_of(&q->all, w, p, 0, &q->pad);
    kernels->choose_scales(&q->rule, task->op->options & FP8D_SEARCH, &span, peaks, &q->chosen);
    memcpy((char *)task->data[FP8_SCALE_INV] + p->tile, q->chosen.bytes,
           fp8_ceil_div(p->cols, w->width));
    return kernels;
  }
  const int64_t units = padded_count(w, p) / UNIT;
  spread_scales(w, p, task->data[FP8_SCALE], NULL, q->chosen.scales);
  for (int64_t i = 0; i < units; i++) q->chosen.inverses[i] = 1.0F / q->chosen.scales[i];
  const bool are_usual =
      cpu_worker_kernels_for(q->worker, (const char *)q->chosen.scales, units) != &cpu_portable;
  return are_usual ? kernels : &cpu_portable_fp4;
}

/* Zeros of the padding come back as NaN in a tile whose scale is, and must not count. */
static void measure_row(const quantizer *q, const cpu_fp4_kernels *kernels, cpu_span span,
                        int64_t cols, fp8d_stats *stats) {
  if (span.count > cols) kernels = &cpu_portable_fp4;
  span.count = cols;
  kernels->measure(&span, q->chosen.inverses, stats);
}

static void quantize_range(quantizer *q, fp8_range range, fp8d_stats *stats) {
  walk w = start_walk(q->worker, q->task, range);
  for (piece p; next_piece(&w, &p);) {
    const cpu_fp4_kernels *kernels = settle_scales(q, &w, &p);
    for (int64_t row = 0; row < p.rows; row++) {
      cpu_span span = row_of(&q->all, &w, &p, row, &q->pad);
      span.scales = (const char *)q->chosen.scales;
      kernels->encode(&span, &q->chosen);
      finish_row(&q->all, &w, &p, row, &span);
      if (stats) measure_row(q, kernels, span, p.cols, stats);
    }
  }
}

void cpu_drive_quantize_fp4(cpu_worker *worker, const fp8_task *task) {
  quantizer q; /* not zeroed: its arrays are large */
  q.worker = worker;
  q.task = task;
  q.all = cpu_worker_span(worker, task);
  q.rule = fp8_fp4_rule_of(task->data[FP8_GLOBAL_AMAX], task->op->options,
                           cpu_task_scalar(task, FP8_GLOBAL_AMAX, 0));
  q.findings = (cpu_findings){0};
  q.chosen.has_quarters = false;
  /* The kernels fetch the next piece. */
  if (q.all.ahead == CPU_AHEAD) q.all.ahead = fp8_max(CPU_AHEAD, fp8_bytes_of(q.all.from, PIECE));
  const bool measures = task->data[FP8_STATS];
  const int64_t end = task->range.first + task->range.count;
  for (int64_t position = task->range.first, next; position < end; position = next) {
    next = measures ? fp8_task_next_cut(task, position) : end;
    fp8d_stats stats = {0};
    quantize_range(&q, (fp8_range){position, next - position}, measures ? &stats : NULL);
    if (measures) cpu_task_add(task, &stats);
  }
  cpu_worker_report(worker, task, q.findings);
}

void cpu_drive_dequantize_fp4(cpu_worker *worker, const fp8_task *task) {
  const cpu_span all = cpu_worker_span(worker, task);
  const fp8_fp4_rule rule = {.is_nv = task->data[FP8_GLOBAL_SCALE_INV],
                             .global_inverse = cpu_task_scalar(task, FP8_GLOBAL_SCALE_INV, 1)};
  const bool has_bytes = task->dtype[FP8_SCALE_INV] != FP8D_F32;
  float table[256];
  for (int byte = 0; has_bytes && byte < 256; byte++) table[byte] = fp8_fp4_inverse(rule, byte);
  padding pad;
  _Alignas(64) float inverses[CPU_FP4_UNITS];
  walk w = start_walk(worker, task, task->range);
  for (piece p; next_piece(&w, &p);) {
    cpu_span span = row_of(&all, &w, &p, 0, &pad);
    spread_scales(&w, &p, task->data[FP8_SCALE_INV], has_bytes ? table : NULL, inverses);
    span.scales = (const char *)inverses;
    cpu_worker_kernels_for(worker, span.scales, span.count / UNIT)->fp4->decode(&span);
    finish_row(&all, &w, &p, 0, &span);
  }
}
