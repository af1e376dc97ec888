/* Cuts a range of a tiled tensor into panels: rectangles whose rows all use the same few scales. */
#pragma once

#include "core/task.h"

/* The most columns of a panel that may cut tiles. It bounds what a kernel redoes when it meets a
 * NaN. Taller tiles take panels this wide too: long rows from the last-level cache beat short ones,
 * whose stride crowds a few cache sets. */
#define CPU_PANEL_COLS 16384

#define CPU_PANEL_TILES 2048

typedef struct cpu_panel {
  int64_t offset; /* of its first element, from the task's */
  int64_t rows, cols, stride;
  int64_t tile, tiles; /* its first scale, from the task's, and how many it has */
  int64_t width;       /* of every tile but the last */
  bool ends_rows;      /* no panel follows to its right */
} cpu_panel;

typedef struct cpu_panels {
  const fp8_task *task;
  int64_t position, end; /* the rest of the range, from the present strip's left edge on */
  int64_t col;           /* of the next panel, from that edge */
  int64_t first_tile;
  int64_t flat_width; /* if the tiles follow each other in memory and are of one size; else 0 */
  bool whole_tiles;
} cpu_panels;

/* `range` is a part of the task's. In a fused task, no panel cuts a tile. */
void cpu_panels_start(cpu_panels *panels, const fp8_task *task, fp8_range range);
bool cpu_panels_next(cpu_panels *panels, cpu_panel *panel);
