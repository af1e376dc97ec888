#include "cpu/pool.h"

#include <limits.h>
#include <linux/futex.h>
#include <signal.h>
#include <stdatomic.h>
#include <stdlib.h>
#include <sys/syscall.h>
#include <unistd.h>

#include "core/clock.h"
#include "core/inline.h"

/* Long enough to bridge the gap between two launches of one call. */
#define SPIN_NS 40000
#define STOPPING (-1)

/* A number that threads wait on: first spinning, then asleep. */
typedef struct gate {
  _Alignas(64) atomic_int value;
  atomic_int sleepers;
} gate;

struct cpu_pool {
  /* Whoever lowers `unclaimed` owns a piece, and the job stands still until that is finished. So
   * the caller never waits for a helper that is slow to wake. */
  gate unclaimed;
  gate finished; /* 1 once `unfinished` is 0 */
  atomic_int unfinished;
  int count;
  void (*work)(void *context, int piece);
  void *context;

  pid_t owner;
  int helpers, started;
  pthread_t threads[];
};

static void relax(void) {
#if defined(__x86_64__)
  __builtin_ia32_pause();
#elif defined(__aarch64__)
  __asm__ volatile("yield");
#endif
}

static void wait_while_zero(gate *on) {
  const int64_t give_up = fp8_now_ns() + SPIN_NS;
  do {
    for (int i = 0; i < 16; i++) {
      if (on->value != 0) return;
      relax();
    }
  } while (fp8_now_ns() < give_up);
  on->sleepers++;
  while (on->value == 0) syscall(SYS_futex, &on->value, FUTEX_WAIT_PRIVATE, 0, NULL, NULL, 0);
  on->sleepers--;
}

static void open_gate(gate *on, int value, int wake) {
  on->value = value;
  if (on->sleepers > 0) syscall(SYS_futex, &on->value, FUTEX_WAKE_PRIVATE, wake, NULL, NULL, 0);
}

static void take_pieces(cpu_pool *pool) {
  for (int left = pool->unclaimed.value; left > 0;) {
    if (!atomic_compare_exchange_weak(&pool->unclaimed.value, &left, left - 1)) continue;
    pool->work(pool->context, pool->count - left);
    if (--pool->unfinished == 0) open_gate(&pool->finished, 1, 1);
    left = pool->unclaimed.value;
  }
}

static void *help(void *argument) {
  cpu_pool *pool = argument;
  pthread_setname_np(pthread_self(), "fp8-cpu");
  while (pool->unclaimed.value != STOPPING) {
    take_pieces(pool);
    wait_while_zero(&pool->unclaimed);
  }
  return NULL;
}

/* A new thread inherits its creator's mask, so the mask is set around the call. If a thread faults
 * with that signal blocked, the kernel ends the process without calling the program's handler. */
int cpu_thread_create(pthread_t *thread, void *(*body)(void *), void *argument) {
  static const int faults[] = {SIGSEGV, SIGBUS, SIGFPE, SIGILL, SIGTRAP, SIGSYS, SIGABRT};
  sigset_t blocked;
  sigset_t before;
  sigfillset(&blocked);
  for (size_t i = 0; i < sizeof faults / sizeof *faults; i++) sigdelset(&blocked, faults[i]);
  pthread_sigmask(SIG_SETMASK, &blocked, &before);
  const int failure = pthread_create(thread, NULL, body, argument);
  pthread_sigmask(SIG_SETMASK, &before, NULL);
  return failure;
}

static void start_helpers(cpu_pool *pool, int wanted) {
  while (pool->started < wanted) {
    if (cpu_thread_create(&pool->threads[pool->started], help, pool) != 0) {
      pool->helpers = pool->started;
      break;
    }
    pool->started++;
  }
}

cpu_pool *cpu_pool_new(int threads) {
  const size_t size = sizeof(cpu_pool) + (size_t)threads * sizeof(pthread_t);
  void *memory;
  if (posix_memalign(&memory, _Alignof(cpu_pool), size) != 0) return NULL;
  cpu_pool *pool = memory;
  *pool = (cpu_pool){.owner = getpid(), .helpers = threads - 1};
  return pool;
}

void cpu_pool_free(cpu_pool *pool) {
  if (!pool) return;
  open_gate(&pool->unclaimed, STOPPING, INT_MAX);
  /* The child of a fork has none of the threads. */
  for (int i = 0; i < pool->started && pool->owner == getpid(); i++)
    pthread_join(pool->threads[i], NULL);
  free(pool);
}

void cpu_pool_run(cpu_pool *pool, int count, void (*work)(void *context, int piece),
                  void *context) {
  if (count == 1) work(context, 0);
  if (count <= 1) return;
  const int wanted = (int)fp8_min(pool->helpers, count - 1);
  pool->count = count;
  pool->work = work;
  pool->context = context;
  pool->unfinished = count;
  pool->finished.value = 0;
  open_gate(&pool->unclaimed, count, count - 1);
  if (pool->started < wanted) start_helpers(pool, wanted);
  take_pieces(pool);
  wait_while_zero(&pool->finished);
}
