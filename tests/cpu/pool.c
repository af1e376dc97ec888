#include <dirent.h>
#include <pthread.h>
#include <signal.h>
#include <stdatomic.h>
#include <stdlib.h>
#include <unistd.h>

#include "cpu/cpu.h"
#include "cpu/pool.h"
#include "tests/support/test.h"

static void count_call(void *calls, int piece) { ((int *)calls)[piece]++; }

START_TEST(each_piece_runs_once) {
  cpu_pool *pool = cpu_pool_new(4);
  uint64_t seed = 1;
  for (int round = 0; round < 3000; round++) {
    int calls[20] = {0};
    const int count = (int)(test_random(&seed) % 20);
    if (round % 100 == 0) usleep(500); /* the helpers fall asleep */
    cpu_pool_run(pool, count, count_call, calls);
    for (int i = 0; i < 20; i++)
      if (calls[i] != (i < count)) ck_abort_msg("piece %d of %d ran %d times", i, count, calls[i]);
  }
  cpu_pool_free(pool);
}
END_TEST

typedef struct meeting {
  pthread_barrier_t barrier;
  atomic_int deaf;
} meeting;

/* Returns only if every piece has a thread of its own. */
static void meet(void *context, int piece) {
  (void)piece;
  meeting *all = context;
  sigset_t blocked;
  pthread_sigmask(SIG_BLOCK, NULL, &blocked);
  all->deaf += sigismember(&blocked, SIGINT) && sigismember(&blocked, SIGTERM);
  pthread_barrier_wait(&all->barrier);
}

START_TEST(helpers_wake_and_leave_signals_to_the_caller) {
  cpu_pool *pool = cpu_pool_new(3);
  for (int round = 0; round < 3; round++) {
    meeting all = {.deaf = 0};
    pthread_barrier_init(&all.barrier, NULL, 3);
    cpu_pool_run(pool, 3, meet, &all);
    pthread_barrier_destroy(&all.barrier);
    ck_assert_int_eq(all.deaf, 2);
    usleep(2000);
  }
  cpu_pool_free(pool);
}
END_TEST

static int count_threads(void) {
  DIR *folder = opendir("/proc/self/task");
  ck_assert_ptr_nonnull(folder);
  int count = 0;
  for (struct dirent *entry; (entry = readdir(folder));) count += entry->d_name[0] != '.';
  closedir(folder);
  return count;
}

enum { TENSORS = 600, LENGTH = 3000 };
static float values[TENSORS][LENGTH];
static fp8_task tasks[TENSORS];
static const fp8d_op amax_op = {.kind = FP8D_OP_AMAX};

/* Every task raises the same `columns` amaxes and the same flag. */
static void make_amax_tasks(int64_t columns, void *amaxes, int32_t *flag) {
  for (int i = 0; i < TENSORS; i++) {
    tasks[i] = (fp8_task){.op = &amax_op,
                          .range = {0, LENGTH},
                          .traffic = sizeof(float),
                          .grid = {LENGTH / columns, columns, LENGTH / columns, 1, 1, columns},
                          .data = {[FP8_X] = values[i], [FP8_AMAX] = amaxes, [FP8_FLAG] = flag},
                          .dtype = {[FP8_X] = FP8D_F32, [FP8_AMAX] = FP8D_F32}};
    for (int j = 0; j < LENGTH; j++) values[i][j] = (float)-(i * 7 % TENSORS + j % columns);
    values[i][0] = fp8_from_bits(FP8_F32_NAN);
  }
}

START_TEST(a_long_list_runs_each_task_once_whatever_its_size) {
  enum { COUNT = 2000, LARGE = 1 << 20 };
  static const fp8d_op advance = {.kind = FP8D_OP_ADVANCE};
  static fp8_task list[COUNT];
  static int64_t counters[COUNT + 3 * LARGE];
  int64_t used = 0;
  for (int i = 0; i < COUNT; i++) {
    const int64_t count = i % 900 ? 1 : LARGE;
    const fp8d_tensor x = fp8_vector(FP8D_I64, count, counters + used);
    ck_assert(fp8_task_of(&FP8D_OP(FP8D_OP_ADVANCE, .x = {&x, 1}), 0, &list[i]));
    list[i].op = &advance;
    used += count;
  }
  fp8_backend *cpu;
  ASSERT_OK(cpu_open(4, &cpu, &test_error));
  ASSERT_OK(cpu->methods->launch(cpu, 0, list, COUNT, &test_error));
  cpu->methods->close(cpu);
  int64_t right = 0;
  while (right < used && counters[right] == 1) right++;
  ck_assert_int_eq(right, used);
}
END_TEST

START_TEST(tasks_share_what_they_raise) {
  const int64_t columns = _i ? 100 : 1;
  char unaligned[1 + 100 * sizeof(float)] = {0};
  int32_t flag = 0;
  make_amax_tasks(columns, unaligned + 1, &flag);
  fp8_backend *cpu;
  ASSERT_OK(cpu_open(4, &cpu, &test_error));
  const int before = count_threads();
  ASSERT_OK(cpu->methods->launch(cpu, 0, tasks, 2, &test_error));
  ck_assert_msg(count_threads() == before, "tiny work started a thread");
  ASSERT_OK(cpu->methods->launch(cpu, 0, tasks, TENSORS, &test_error));
  ck_assert_int_ge(count_threads(), before + 3);
  cpu->methods->close(cpu);
  float amaxes[100];
  memcpy(amaxes, unaligned + 1, sizeof amaxes);
  for (int i = 0; i < columns; i++) ck_assert_float_eq(amaxes[i], TENSORS - 1 + i);
  ck_assert_int_eq(flag, 1);
}
END_TEST

static void *run_beside(void *backend) {
  fp8_backend *cpu = backend;
  static float amax;
  fp8_task task = tasks[1];
  task.data[FP8_AMAX] = &amax;
  task.data[FP8_FLAG] = NULL;
  for (int i = 0; i < 100; i++) cpu->methods->run_here(cpu, &task, 1);
  return &amax;
}

START_TEST(run_here_is_safe_beside_a_launch) {
  float amax = 0;
  make_amax_tasks(1, &amax, NULL);
  fp8_backend *cpu;
  ASSERT_OK(cpu_open(2, &cpu, &test_error));
  pthread_t thread;
  ck_assert_int_eq(pthread_create(&thread, NULL, run_beside, cpu), 0);
  ASSERT_OK(cpu->methods->launch(cpu, 0, tasks, TENSORS, &test_error));
  void *beside;
  pthread_join(thread, &beside);
  cpu->methods->close(cpu);
  ck_assert_float_eq(amax, TENSORS - 1);
  ck_assert_float_eq(*(float *)beside, 7);
}
END_TEST

TEST_CASES(pool) {
  tcase_add_test(cases, each_piece_runs_once);
  tcase_add_test(cases, helpers_wake_and_leave_signals_to_the_caller);
  tcase_add_test(cases, a_long_list_runs_each_task_once_whatever_its_size);
  tcase_add_loop_test(cases, tasks_share_what_they_raise, 0, 2);
  tcase_add_test(cases, run_here_is_safe_beside_a_launch);
}
