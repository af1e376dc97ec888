#include "cpu/launch.h"

#include <stdlib.h>

#include "core/slicer.h"
#include "cpu/fpu.h"
#include "cpu/pool.h"
#include "cpu/worker.h"

/* Several whole tasks, or a part of one. */
typedef struct portion {
  const fp8_task *tasks;
  size_t count;
  fp8_range part;  /* empty for whole tasks */
  fp8d_stats sums; /* a part that adds to something is one grain, and adds to this instead */
} portion;

/* A run of a long list's tasks, by number alone. */
typedef struct stretch {
  const fp8_task *tasks;
  size_t count;
  bool is_left; /* it turned out to hold a task that one thread should not do alone */
} stretch;

enum { PORTIONS_PER_THREAD = 8, LONG_LIST = 768 };

struct cpu_launcher {
  cpu_kernels kernels;
  cpu_tuning tuning;
  cpu_pool *pool;
  pthread_mutex_t raising;
  stretch *stretches;
  int count, capacity;
  portion portions[];
};

cpu_launcher *cpu_launcher_new(const cpu_tuning *tuning) {
  const int capacity = 32 * tuning->threads;
  cpu_launcher *launcher = malloc(sizeof *launcher + capacity * sizeof(portion) +
                                  PORTIONS_PER_THREAD * tuning->threads * sizeof(stretch));
  cpu_pool *pool = launcher ? cpu_pool_new(tuning->threads) : NULL;
  if (!pool) {
    free(launcher);
    return NULL;
  }
  *launcher = (cpu_launcher){
      .kernels = cpu_portable, .tuning = *tuning, .pool = pool, .capacity = capacity};
  launcher->stretches = (stretch *)(launcher->portions + capacity);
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

static void run_portion(void *context, int index) {
  cpu_launcher *launcher = context;
  portion *mine = &launcher->portions[index];
  cpu_worker worker = worker_of(launcher);
  worker.raising = &launcher->raising;
  if (mine->part.count == 0) {
    cpu_worker_run(&worker, mine->tasks, mine->count);
    return;
  }
  fp8_task task = *mine->tasks;
  fp8_task_narrow(&task, mine->part);
  const fp8_role sums = fp8_task_sums(&task);
  if (sums != FP8_ROLE_COUNT) task.data[sums] = &mine->sums;
  cpu_worker_run(&worker, &task, 1);
}

/* Runs the portions so far, then adds up their grains in order. */
static void run_portions(cpu_launcher *launcher) {
  cpu_pool_run(launcher->pool, launcher->count, run_portion, launcher);
  const cpu_fpu_mode mode = cpu_fpu_enter();
  for (int i = 0; i < launcher->count; i++) {
    const portion *done = &launcher->portions[i];
    if (done->part.count > 0 && fp8_task_sums(done->tasks) != FP8_ROLE_COUNT)
      cpu_task_add(done->tasks, &done->sums);
  }
  cpu_fpu_leave(mode);
  launcher->count = 0;
}

static void add_portion(cpu_launcher *launcher, portion next) {
  if (next.count == 0) return;
  launcher->portions[launcher->count++] = next;
  if (launcher->count == launcher->capacity) run_portions(launcher);
}

/* Shares one task among the threads, in parts of about `bytes` of traffic. */
static void add_parts(cpu_launcher *launcher, const fp8_task *task, int64_t bytes) {
  if (cpu_task_is_skipped(task)) return;
  /* Threads should not share cache lines of a transpose, nor meet often at a column's amax. */
  if (task->data[FP8_TRANSPOSED] || (task->op->kind == FP8D_OP_AMAX && task->grid.tile_rows > 1))
    bytes = fp8_max(bytes, 256 * task->grid.cols * task->traffic);
  /* Grains are added in order afterwards, so each is a part of its own. */
  if (fp8_task_sums(task) != FP8_ROLE_COUNT) bytes = 0;
  fp8_task rest = *task;
  fp8_task part;
  do {
    part = rest;
    fp8_task_slice(&part, fp8_traffic_price, bytes + 2 * FP8_TASK_BYTES);
    add_portion(launcher, (portion){.tasks = task, .count = 1, .part = part.range});
  } while (fp8_task_pass(&rest, &part));
}

/* Gives each thread a portion of about `share` bytes at a time: neighbouring small tasks, or a part
 * of a large one. */
static void share_by_traffic(cpu_launcher *launcher, const fp8_task *tasks, size_t count,
                             int64_t share) {
  portion group = {.tasks = tasks};
  int64_t grouped = 0;
  for (size_t i = 0; i < count; i++) {
    const int64_t price = fp8_traffic_price(&tasks[i]);
    if (price <= share) {
      group.count++;
      grouped += price;
      if (grouped < share) continue;
    }
    add_portion(launcher, group);
    if (price > share) add_parts(launcher, &tasks[i], share);
    group = (portion){.tasks = &tasks[i + 1]};
    grouped = 0;
  }
  add_portion(launcher, group);
  run_portions(launcher);
}

static void weigh_and_run(cpu_launcher *launcher, const fp8_task *tasks, size_t count) {
  const cpu_tuning *tuning = &launcher->tuning;
  int64_t total = 0;
  for (size_t i = 0; i < count && tuning->threads > 1; i++) total += fp8_traffic_price(&tasks[i]);
  if (total < 2 * tuning->share_bytes || fp8_op_info_of(tasks->op->kind)->indivisible)
    cpu_launcher_run_here(launcher, tasks, count);
  else
    share_by_traffic(launcher, tasks, count,
                     fp8_max(tuning->share_bytes, total / (PORTIONS_PER_THREAD * tuning->threads)));
}

static void run_stretch(void *context, int index) {
  cpu_launcher *launcher = context;
  stretch *mine = &launcher->stretches[index];
  for (size_t i = 0; i < mine->count; i++)
    mine->is_left |= fp8_traffic_price(&mine->tasks[i]) > 4 * launcher->tuning.share_bytes;
  if (mine->is_left) return;
  cpu_worker worker = worker_of(launcher);
  worker.raising = &launcher->raising;
  cpu_worker_run(&worker, mine->tasks, mine->count);
}

/* Weighing thousands of small tasks on one thread takes a good part of the time that running them
 * takes on all. So the threads get equal numbers of tasks, and weigh their own. */
static void share_by_number(cpu_launcher *launcher, const fp8_task *tasks, size_t count) {
  const size_t stretches = PORTIONS_PER_THREAD * (size_t)launcher->tuning.threads;
  for (size_t i = 0; i < stretches; i++) {
    const size_t first = count * i / stretches;
    launcher->stretches[i] = (stretch){tasks + first, count * (i + 1) / stretches - first};
  }
  cpu_pool_run(launcher->pool, (int)stretches, run_stretch, launcher);
  for (const stretch *each = launcher->stretches; each < launcher->stretches + stretches; each++)
    if (each->is_left) weigh_and_run(launcher, each->tasks, each->count);
}

void cpu_launcher_run(cpu_launcher *launcher, const fp8_task *tasks, size_t count) {
  if (count >= LONG_LIST && launcher->tuning.threads > 1)
    share_by_number(launcher, tasks, count);
  else
    weigh_and_run(launcher, tasks, count);
}
