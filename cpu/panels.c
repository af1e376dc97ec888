#include "cpu/panels.h"

/* Whole tiles are read twice, and the second time from the first-level cache if they are in one
 * row. */
enum { FUSED_ROW_BYTES = 16 << 10 };

void cpu_panels_start(cpu_panels *panels, const fp8_task *task, fp8_range range) {
  const fp8_grid *grid = &task->grid;
  *panels = (cpu_panels){.task = task,
                         .position = range.first,
                         .end = range.first + range.count,
                         .whole_tiles = fp8_task_is_fused(task)};
  if (grid->tiles_down == 0) {
    panels->flat_width = task->range.first + task->range.count;
    return;
  }
  if (grid->tile_rows == 1 && grid->tiles_across * grid->tile_cols == grid->cols)
    panels->flat_width = grid->tile_cols;
  if (task->range.first > 0) panels->first_tile = fp8_tile_span(grid, task->range).first;
}

/* Takes some of `left` columns, from `phase` columns into a tile of `width`. */
static void take_columns(const cpu_panels *panels, int64_t width, int64_t phase, int64_t left,
                         cpu_panel *panel) {
  const int64_t most = panels->whole_tiles && panel->rows == 1
                           ? FUSED_ROW_BYTES / (panels->task->dtype[FP8_X] == FP8D_F32 ? 4 : 2)
                           : CPU_PANEL_COLS;
  if (phase > 0 || width >= fp8_min(most, left)) {
    panel->cols = fp8_min(left, width - phase);
    if (!panels->whole_tiles) panel->cols = fp8_min(panel->cols, most);
    panel->width = panel->cols;
    panel->tiles = 1;
  } else {
    panel->cols = fp8_min(left, fp8_min(most / width, CPU_PANEL_TILES) * width);
    panel->width = width;
    panel->tiles = fp8_ceil_div(panel->cols, width);
  }
  panel->ends_rows = panel->cols == left;
}

static void next_flat(cpu_panels *panels, cpu_panel *panel) {
  const int64_t width = panels->flat_width;
  const int64_t tile = panels->position < width ? 0 : panels->position / width;
  panel->rows = 1;
  panel->stride = 0;
  panel->tile = tile - panels->first_tile;
  take_columns(panels, width, panels->position - tile * width, panels->end - panels->position,
               panel);
  panels->position += panel->cols;
}

/* A strip is a part of one row, or whole rows of one band. */
static void next_in_strip(cpu_panels *panels, cpu_panel *panel) {
  const fp8_grid *grid = &panels->task->grid;
  const int64_t left = panels->end - panels->position;
  const int64_t edge = panels->position % grid->cols;
  const int64_t cols = fp8_min(left, grid->cols - edge);
  panel->rows = 1;
  if (cols == grid->cols && grid->tile_rows > 1) {
    const int64_t row = panels->position / grid->cols % grid->rows;
    const int64_t in_band = fp8_min(grid->tile_rows - row % grid->tile_rows, grid->rows - row);
    panel->rows = fp8_min(left / grid->cols, in_band);
  }
  panel->stride = grid->cols;
  panel->tile = fp8_tile_of(grid, panels->position + panels->col) - panels->first_tile;
  take_columns(panels, grid->tile_cols, (edge + panels->col) % grid->tile_cols, cols - panels->col,
               panel);
  panels->col += panel->cols;
  if (!panel->ends_rows) return;
  panels->position += panel->rows * cols;
  panels->col = 0;
}

bool cpu_panels_next(cpu_panels *panels, cpu_panel *panel) {
  if (panels->position == panels->end) return false;
  panel->offset = panels->position + panels->col - panels->task->range.first;
  if (panels->flat_width) {
    next_flat(panels, panel);
  } else {
    next_in_strip(panels, panel);
  }
  return true;
}
