/* Drivers of the tasks that have a scale or amax for each tile. */
#include "cpu/panels.h"
#include "cpu/worker.h"

/* The panel's first row, out of the span of its whole task. Fields are copied one by one: a wide
 * load of what narrow stores have just written waits for all earlier stores, streamed ones too. */
CPU_SPECIALIZED cpu_span first_row(const cpu_span *all, const cpu_panel *panel) {
  cpu_span row = {.x = all->x + panel->offset * fp8_dtype_bytes(all->from),
                  .out = all->out ? all->out + panel->offset * fp8_dtype_bytes(all->to) : NULL,
                  .from = all->from,
                  .to = all->to,
                  .count = panel->cols,
                  .width = panel->width,
                  .ahead = all->ahead,
                  .stream = all->stream,
                  .saturate = all->saturate,
                  .keep_inf = all->keep_inf};
  if (panel->rows > 1 && panel->cols < panel->stride)
    row.ahead = panel->stride * fp8_dtype_bytes(row.from);
  return row;
}

static cpu_span row_below(const cpu_span *first, const cpu_panel *panel, int64_t rows) {
  cpu_span row = *first;
  row.x += rows * panel->stride * fp8_dtype_bytes(row.from);
  if (row.out) row.out += rows * panel->stride * fp8_dtype_bytes(row.to);
  return row;
}

static uint32_t tile_amax_up_to(uint32_t limit, const cpu_span *first, const cpu_panel *panel,
                                int64_t tile) {
  const int64_t left = tile * panel->width;
  const cpu_span top = cpu_span_part(first, left, fp8_min(panel->width, panel->cols - left));
  if (top.count == 1) return cpu_amax_up_to(limit, top.x, top.from, panel->rows, panel->stride);
  int64_t amax = 0;
  for (int64_t i = 0; i < panel->rows; i++)
    amax =
        fp8_max(amax, cpu_amax_up_to(limit, row_below(&top, panel, i).x, top.from, top.count, 1));
  return (uint32_t)amax;
}

/* At most `longest` elements of a row from `left` on, which are whole tiles or lie within one. */
static cpu_span piece_at(const cpu_span *row, int64_t left, int64_t longest) {
  const int64_t width = row->width;
  const int64_t most =
      width <= longest ? longest - longest % width : fp8_min(longest, width - left % width);
  return cpu_span_part(row, left, fp8_min(most, row->count - left));
}

/* Folds the rows into one, piece by piece. */
static uint32_t raise_tall_peaks(const cpu_worker *worker, const cpu_span *first,
                                 const cpu_panel *panel, uint32_t *amaxes) {
  enum { PIECE = 8192 };
  _Alignas(64) char folded[PIECE * 4];
  const int64_t width = panel->width;
  int64_t peak = 0;
  for (int64_t left = 0; left < panel->cols;) {
    cpu_span piece = piece_at(first, left, PIECE);
    piece.out = folded;
    piece.to = piece.from;
    worker->kernels->fold_rows(&piece, panel->rows, panel->stride * fp8_dtype_bytes(piece.from));
    piece.x = folded;
    piece.ahead = 0;
    peak = fp8_max(peak, worker->kernels->raise_peaks(&piece, amaxes + left / width));
    left += piece.count;
  }
  return (uint32_t)peak;
}

/* Sets the f32 bits of each tile's largest magnitude, and returns the largest of all. NaN is more
 * than Inf. */
static uint32_t find_peaks(const cpu_worker *worker, const cpu_span *first, const cpu_panel *panel,
                           uint32_t *peaks) {
  peaks[0] = 0; /* apart, since a load cannot take its value from the masked store of a memset */
  if (panel->tiles > 1) memset(peaks, 0, panel->tiles * sizeof *peaks);
  return panel->rows == 1 ? worker->kernels->raise_peaks(first, peaks)
                          : raise_tall_peaks(worker, first, panel, peaks);
}

/* Makes amaxes of the peaks, by the options of an amax operation. `peak` is their largest. */
static void limit_peaks(const cpu_span *first, const cpu_panel *panel, uint32_t options,
                        uint32_t peak, uint32_t *amaxes) {
  const uint32_t limit = cpu_amax_limit(options);
  for (int64_t tile = 0; peak > limit && tile < panel->tiles; tile++) {
    if (amaxes[tile] > limit)
      amaxes[tile] =
          options & FP8D_NAN_IS_INF ? FP8_F32_INF : tile_amax_up_to(limit, first, panel, tile);
  }
}

void cpu_drive_amax(cpu_worker *worker, const fp8_task *task) {
  const cpu_span all = cpu_worker_span(worker, task);
  uint32_t amaxes[CPU_PANEL_TILES];
  cpu_findings findings = {0};
  cpu_panels panels;
  cpu_panels_start(&panels, task, task->range);
  for (cpu_panel panel; cpu_panels_next(&panels, &panel);) {
    const cpu_span first = first_row(&all, &panel);
    const uint32_t peak = find_peaks(worker, &first, &panel, amaxes);
    limit_peaks(&first, &panel, task->op->options, peak, amaxes);
    findings.nonfinite |= peak >= FP8_F32_INF;
    cpu_worker_raise_amaxes(worker, task, panel.tile, amaxes, panel.tiles);
  }
  cpu_worker_report(worker, task, findings);
}

static char *scale_at(const fp8_task *task, fp8_role role, int64_t tile) {
  if (!task->data[role]) return NULL;
  return (char *)task->data[role] + tile * fp8_dtype_bytes(task->dtype[role]);
}

static cpu_scale_cache *cache_for(const cpu_panel *panel, cpu_scale_cache *cache) {
  cache->state = CPU_CACHE_EMPTY;
  return panel->rows >= 8 ? cache : NULL;
}

/* The f32 scale_inv of a panel's tiles: the task's own, or mx bytes decoded into `widened`. */
static const char *inverses_of(const fp8_task *task, const cpu_panel *panel, float *widened) {
  const char *stored = scale_at(task, FP8_SCALE_INV, panel->tile);
  if (task->dtype[FP8_SCALE_INV] != FP8D_E8M0) return stored;
  for (int64_t i = 0; i < panel->tiles; i++) widened[i] = fp8_decode_e8m0((uint8_t)stored[i]);
  return (const char *)widened;
}

void cpu_drive_dequantize(cpu_worker *worker, const fp8_task *task) {
  const cpu_span all = cpu_worker_span(worker, task);
  float widened[CPU_PANEL_TILES];
  cpu_scale_cache cache;
  cpu_panels panels;
  cpu_panels_start(&panels, task, task->range);
  for (cpu_panel panel; cpu_panels_next(&panels, &panel);) {
    cpu_span first = first_row(&all, &panel);
    first.scales = inverses_of(task, &panel, widened);
    first.cache = cache_for(&panel, &cache);
    const cpu_kernels *kernels = cpu_worker_kernels_for(worker, first.scales, panel.tiles);
    for (int64_t i = 0; i < panel.rows; i++) {
      const cpu_span row = row_below(&first, &panel, i);
      kernels->decode(&row);
    }
  }
}

/* Reconciles one row of a panel of codes, through their values in `decoded`. */
static void reconcile_row(const cpu_worker *worker, const fp8_task *task,
                          const cpu_kernels *kernels, cpu_span row, float *decoded) {
  const fp8d_dtype dtype = task->dtype[FP8_WEIGHT];
  const int64_t offset = row.x - (const char *)task->data[FP8_X];
  const cpu_span values = {.x = (const char *)decoded,
                           .out = row.out,
                           .from = FP8D_F32,
                           .to = FP8D_F32,
                           .count = row.count,
                           .width = row.count};
  row.out = (char *)decoded;
  row.stream = false;
  kernels->decode(&row);
  worker->kernels->reconcile(
      &values, (const char *)task->data[FP8_WEIGHT] + offset * fp8_dtype_bytes(dtype), dtype);
}

void cpu_drive_reconcile(cpu_worker *worker, const fp8_task *task) {
  const cpu_span all = cpu_worker_span(worker, task);
  if (all.from == FP8D_F32) {
    worker->kernels->reconcile(&all, task->data[FP8_WEIGHT], task->dtype[FP8_WEIGHT]);
    return;
  }
  float widened[CPU_PANEL_TILES];
  _Alignas(64) float decoded[CPU_PANEL_COLS];
  cpu_panels panels;
  cpu_panels_start(&panels, task, task->range);
  for (cpu_panel panel; cpu_panels_next(&panels, &panel);) {
    cpu_span first = first_row(&all, &panel);
    first.scales = inverses_of(task, &panel, widened);
    const cpu_kernels *kernels = cpu_worker_kernels_for(worker, first.scales, panel.tiles);
    for (int64_t i = 0; i < panel.rows; i++)
      reconcile_row(worker, task, kernels, row_below(&first, &panel, i), decoded);
  }
}

typedef struct quantizer {
  const cpu_worker *worker;
  const fp8_task *task;
  cpu_span all;
  cpu_scale_rule rule;
  cpu_findings findings;
  cpu_scale_cache cache;
  _Alignas(64) uint32_t amaxes[CPU_PANEL_TILES];
  float scales[CPU_PANEL_TILES];
} quantizer;

/* Gives `first` its scales, writes them out, and returns the kernels that can apply them. */
static const cpu_kernels *derive_scales(quantizer *q, const cpu_panel *panel, cpu_span *first) {
  const cpu_worker *worker = q->worker;
  const uint32_t peak = find_peaks(worker, first, panel, q->amaxes);
  if (peak >= FP8_F32_INF)
    limit_peaks(first, panel, fp8_amax_option_for(q->task->dtype[FP8_SCALE_INV]), peak, q->amaxes);
  worker->kernels->derive(&q->rule, (const char *)q->amaxes, panel->tiles, (char *)q->scales,
                          scale_at(q->task, FP8_SCALE_INV, panel->tile));
  char *scale_out = scale_at(q->task, FP8_SCALE_OUT, panel->tile);
  if (scale_out) memcpy(scale_out, q->scales, panel->tiles * sizeof *q->scales);
  first->scales = (const char *)q->scales;
  if (peak >= FP8_F32_INF) return &cpu_portable;
  if (peak > q->findings.amax) q->findings.amax = peak;
  first->scanned = true;
  return worker->kernels;
}

/* The cast reads from the cache, so it has the time to fetch the next panel, and what that one's
 * scan will prefetch. */
static int64_t bytes_to_next_panel(const quantizer *q, const cpu_panel *panel,
                                   const cpu_span *first) {
  /* The band after a task's last is likely another thread's. */
  const bool is_last = panel->offset + panel->rows * panel->stride >= q->task->range.count;
  if (panel->rows > 1 && panel->ends_rows && is_last && q->worker->raising) return first->ahead;
  const int64_t size = fp8_dtype_bytes(first->from);
  if (panel->rows > 256 || (panel->rows == 1 && first->ahead != CPU_AHEAD)) return first->ahead;
  const int64_t down = panel->ends_rows ? (panel->rows - 1) * panel->stride : 0;
  return (down + panel->cols) * size + (panel->rows == 1 ? CPU_AHEAD : 0);
}

/* In pieces whose noise stays in the cache. */
static void encode_with_noise(quantizer *q, const cpu_kernels *kernels, const cpu_span *row,
                              fp8d_stats *stats) {
  enum { PIECE = 1024 };
  _Alignas(64) uint16_t noise[PIECE];
  const int64_t offset = row->out - q->all.out;
  for (int64_t left = 0; left < row->count;) {
    cpu_span piece = piece_at(row, left, PIECE);
    cpu_worker_noise(q->worker, q->task, 0, (fp8_range){offset + left, piece.count}, noise);
    piece.noise = noise;
    kernels->encode_stochastic(&piece, &q->findings, stats);
    left += piece.count;
  }
}

static void quantize_range(quantizer *q, fp8_range range, fp8d_stats *stats) {
  cpu_panels panels;
  cpu_panels_start(&panels, q->task, range);
  for (cpu_panel panel; cpu_panels_next(&panels, &panel);) {
    cpu_span first = first_row(&q->all, &panel);
    const cpu_kernels *kernels;
    if (panels.whole_tiles) {
      kernels = derive_scales(q, &panel, &first);
      first.ahead = bytes_to_next_panel(q, &panel, &first);
    } else {
      first.scales = scale_at(q->task, FP8_SCALE, panel.tile);
      kernels = cpu_worker_kernels_for(q->worker, first.scales, panel.tiles);
    }
    first.cache = cache_for(&panel, &q->cache);
    cpu_span *row = &first; /* moved on in place: copying a span that was just written stalls */
    for (int64_t done = 1;; done++) {
      if (q->task->data[FP8_SEED])
        encode_with_noise(q, kernels, row, stats);
      else
        kernels->encode(row, &q->findings, stats);
      if (done == panel.rows) break;
      row->x += panel.stride * fp8_dtype_bytes(row->from);
      row->out += panel.stride;
    }
  }
}

/* How much of `ready` to transpose now: enough rows to fill a few cache lines of each output row,
 * and no part of a line. */
static int64_t worth_transposing(const fp8_grid *grid, fp8_range ready) {
  if (ready.count < 256 * grid->cols) return 0;
  const int64_t end = ready.first + ready.count;
  return ready.count - end % (grid->rows * grid->cols) % (64 * grid->cols);
}

/* The transpose is made from codes that are still in the cache. */
static void quantize_by_grains(quantizer *q) {
  const fp8_task *task = q->task;
  const int64_t end = task->range.first + task->range.count;
  fp8_range ready = {task->range.first, 0};
  for (int64_t position = task->range.first; position < end;) {
    const fp8_range grain = {position, fp8_task_next_cut(task, position) - position};
    fp8d_stats stats = {0};
    quantize_range(q, grain, task->data[FP8_STATS] ? &stats : NULL);
    if (task->data[FP8_STATS]) cpu_task_add(task, &stats);
    position += grain.count;
    if (!task->data[FP8_TRANSPOSED]) continue;
    ready.count += grain.count;
    const int64_t count = position == end ? ready.count : worth_transposing(&task->grid, ready);
    cpu_transpose_range(q->worker, task, FP8_OUT, (fp8_range){ready.first, count});
    ready = (fp8_range){ready.first + count, ready.count - count};
  }
}

void cpu_drive_quantize(cpu_worker *worker, const fp8_task *task) {
  quantizer q; /* not zeroed: `scales` is large */
  q.worker = worker;
  q.task = task;
  q.all = cpu_worker_span(worker, task);
  q.rule = cpu_scale_rule_of(task, fp8_format_of(q.all.to).max);
  q.findings = (cpu_findings){0};
  if (task->data[FP8_TRANSPOSED]) q.all.stream = false;
  if (task->data[FP8_TRANSPOSED] || task->data[FP8_STATS]) {
    quantize_by_grains(&q);
  } else {
    quantize_range(&q, task->range, NULL);
  }
  cpu_worker_report(worker, task, q.findings);
}
