#include "cpu/launch.h"

#include <stdlib.h>

#include "cpu/fpu.h"
#include "cpu/pool.h"
#include "cpu/worker.h"

/* Several whole tasks, or a part of one. */
typedef struct piece {
  const fp8_task *tasks;
  size_t count;
  fp8_range part;  /* empty for whole tasks */
  fp8d_stats sums; /* a part that adds to something is one grain, and adds to this instead */
} piece;

struct cpu_launcher {
  cpu_kernels kernels;
  cpu_tuning tuning;
  cpu_pool *pool;
  pthread_mutex_t raising;
  int count, capacity;
  piece pieces[];
};

cpu_launcher *cpu_launcher_new(const cpu_tuning *tuning) {
  const int capacity = 32 * tuning->threads;
  cpu_launcher *launcher = malloc(sizeof *launcher + capacity * sizeof(piece));
  cpu_pool *pool = launcher ? cpu_pool_new(tuning->threads) : NULL;
  if (!pool) {
    free(launcher);
    return NULL;
  }
  *launcher = (cpu_launcher){
      .kernels = cpu_portable, .tuning = *tuning, .pool = pool, .capacity = capacity};
  if (tuning->add_kernels) tuning->add_kernels(&launcher->kernels);
  pthread_mutex_init(&launcher->raising, NULL);
  return launcher;
}

void cpu_launcher_free(cpu_launcher *launcher) {
  cpu_pool_free(launcher->pool);
  pthread_mutex_destroy(&launcher->raising);
  free(launcher);
}

static cpu_worker worker_of(const cpu_launcher *launcher) {
  return (cpu_worker){.kernels = &launcher->kernels, .stream_bytes = launcher->tuning.stream_bytes};
}

void cpu_launcher_run_here(const cpu_launcher *launcher, const fp8_task *tasks, size_t count) {
  cpu_worker worker = worker_of(launcher);
  cpu_worker_run(&worker, tasks, count);
}

static void run_piece(void *context, int index) {
  cpu_launcher *launcher = context;
  piece *mine = &launcher->pieces[index];
  cpu_worker worker = worker_of(launcher);
  worker.raising = &launcher->raising;
  if (mine->part.count == 0) {
    cpu_worker_run(&worker, mine->tasks, mine->count);
    return;
  }
  fp8_task task = *mine->tasks;
  fp8_task_narrow(&task, mine->part);
  const fp8_role sums = cpu_task_adds_to(&task);
  if (sums != FP8_ROLE_COUNT) task.data[sums] = &mine->sums;
  cpu_worker_run(&worker, &task, 1);
}

/* Runs the pieces so far, then adds up their grains in order. */
static void run_pieces(cpu_launcher *launcher) {
  cpu_pool_run(launcher->pool, launcher->count, run_piece, launcher);
  const cpu_fpu_mode mode = cpu_fpu_enter();
  for (int i = 0; i < launcher->count; i++) {
    const piece *done = &launcher->pieces[i];
    if (done->part.count > 0 && cpu_task_adds_to(done->tasks) != FP8_ROLE_COUNT)
      cpu_task_add(done->tasks, &done->sums);
  }
  cpu_fpu_leave(mode);
  launcher->count = 0;
}

static void add_piece(cpu_launcher *launcher, piece next) {
  if (next.count == 0) return;
  launcher->pieces[launcher->count++] = next;
  if (launcher->count == launcher->capacity) run_pieces(launcher);
}

/* The end of a part of about `elements` from `position` on. */
static int64_t part_end(const fp8_task *task, int64_t position, int64_t elements) {
  const fp8_grid *grid = &task->grid;
  const int64_t end = task->range.first + task->range.count;
  if (cpu_task_adds_to(task) != FP8_ROLE_COUNT) return fp8_task_next_cut(task, position);
  /* Threads should not share cache lines of a transpose, nor meet often at a column's amax. */
  if (task->data[FP8_TRANSPOSED] || (task->op->kind == FP8D_OP_AMAX && grid->tile_rows > 1))
    elements = fp8_max(elements, 128 * grid->cols);
  const int64_t wanted = fp8_min(end, position + elements);
  if (grid->rows == 1 && !fp8_task_is_fused(task))
    return fp8_min(end, fp8_ceil_div(wanted, 4096) * 4096);
  return fp8_task_next_cut(task, wanted - 1);
}

static void add_parts(cpu_launcher *launcher, const fp8_task *task, int64_t elements) {
  if (cpu_task_is_skipped(task)) return;
  for (int64_t position = task->range.first; position < task->range.first + task->range.count;) {
    const int64_t end = part_end(task, position, elements);
    add_piece(launcher, (piece){.tasks = task, .count = 1, .part = {position, end - position}});
    position = end;
  }
}

/* What a task costs besides its data, in bytes of traffic. */
#define TASK_BYTES 512

void cpu_launcher_run(cpu_launcher *launcher, const fp8_task *tasks, size_t count) {
  const cpu_tuning *tuning = &launcher->tuning;
  if (count == 0) return;
  /* Tasks of a launch are of one kind, so the first one's traffic is near enough for all. */
  const int64_t traffic = tuning->threads > 1 ? fp8_max(1, tasks->traffic) : 1;
  const int64_t overhead = TASK_BYTES / traffic;
  int64_t total = 0;
  for (size_t i = 0; i < count && tuning->threads > 1; i++)
    total += tasks[i].range.count + overhead;
  if (total * traffic < 2 * tuning->share_bytes || fp8_op_info_of(tasks->op->kind)->indivisible) {
    cpu_launcher_run_here(launcher, tasks, count);
    return;
  }
  const int64_t share = fp8_max(tuning->share_bytes / traffic, total / (8 * tuning->threads)) + 1;
  piece group = {.tasks = tasks};
  int64_t grouped = 0;
  for (size_t i = 0; i < count; i++) {
    const bool large = tasks[i].range.count > share;
    if (!large) {
      group.count++;
      grouped += tasks[i].range.count + overhead;
      if (grouped < share) continue;
    }
    add_piece(launcher, group);
    if (large) add_parts(launcher, &tasks[i], share);
    group = (piece){.tasks = &tasks[i + 1]};
    grouped = 0;
  }
  add_piece(launcher, group);
  run_pieces(launcher);
}
