/* Many client processes on both transports, killed at random. */
#include <signal.h>
#include <stdatomic.h>
#include <stdlib.h>
#include <sys/mman.h>
#include <sys/prctl.h>
#include <sys/wait.h>
#include <unistd.h>

#include "requests.h"
#include "tests/support/daemon.h"
#include "tests/support/test.h"

enum { MAX_CLIENTS = 64, SLACK_KIB = 12 << 10, SETTLE_POLLS = 3000, POLL_US = 10000 };

typedef struct progress {
  atomic_long done;
  atomic_bool stop;
} progress;

static test_daemon served;
static progress *shared;
static pid_t clients[MAX_CLIENTS];
static uint64_t started; /* clients so far, each of which takes its number as its seed */

static int run_client(const char *address, uint64_t seed) {
  prctl(PR_SET_PDEATHSIG, SIGKILL);
  soak_client self;
  fp8d_status status = soak_open(&self, address, seed, &test_error);
  while (status == FP8D_OK && !shared->stop) {
    status = soak_request(&self, &test_error);
    shared->done++;
  }
  if (status != FP8D_OK) fprintf(stderr, "a client of %s: %s\n", address, test_error.message);
  soak_close(&self);
  return status != FP8D_OK;
}

static void start_client(int slot) {
  clients[slot] = fork();
  ck_assert_int_ge(clients[slot], 0);
  if (clients[slot] == 0) _exit(run_client(slot % 2 ? served.grpc : served.local, started));
  started++;
}

static void await_client(int slot, int expected) {
  int status = 0;
  ck_assert_int_eq(waitpid(clients[slot], &status, 0), clients[slot]);
  ck_assert_msg(status == expected, "client %d ended with the wait status %#x", slot, status);
}

static void run_clients(int count, long requests, long kill_every) {
  uint64_t seed = 5;
  *shared = (progress){0};
  for (int slot = 0; slot < count; slot++) start_client(slot);
  for (long kill_at = kill_every; kill_at <= requests; usleep(500)) {
    ck_assert_msg(waitpid(-1, NULL, WNOHANG) == 0, "a client or the daemon ended early");
    if (shared->done < kill_at) continue;
    const int slot = (int)(test_random(&seed) % (uint64_t)count);
    kill(clients[slot], SIGKILL);
    await_client(slot, SIGKILL);
    start_client(slot);
    kill_at += kill_every;
  }
  shared->stop = true;
  for (int slot = 0; slot < count; slot++) await_client(slot, 0);
}

static void await_idle(void) {
  test_daemon_await_metric(&served, "fp8d_connections", 0);
  for (int remote = 0; remote < 2; remote++) {
    fp8d_client *client = NULL;
    ASSERT_OK(
        fp8d_connect(remote ? served.grpc : served.local, TEST_PATIENTLY, &client, &test_error));
    for (uint64_t seed = 0; seed < started; seed++)
      ASSERT_OK(soak_clean_up(client, seed, &test_error));
    fp8d_close(client);
  }
  static const char *const GAUGES[] = {"fp8d_connections",    "fp8d_regions",
                                       "fp8d_shared_bytes",   "fp8d_in_flight_bytes",
                                       "fp8d_resident_bytes", "fp8d_waiting_batches"};
  for (size_t i = 0; i < sizeof GAUGES / sizeof *GAUGES; i++)
    test_daemon_await_metric(&served, GAUGES[i], 0);
}

/* A sanitizer keeps freed memory; AddressSanitizer looks for leaks itself when the daemon exits. */
static long resident_kib(void) {
#ifdef SANITIZED
  return 0;
#else
  return test_daemon_resident_kib(&served);
#endif
}

START_TEST(killed_clients_leave_right_results_and_nothing_else) {
  shared = mmap(NULL, sizeof *shared, PROT_READ | PROT_WRITE, MAP_SHARED | MAP_ANONYMOUS, -1, 0);
  TEST_DAEMON(&served, "--listen", "127.0.0.1:0", "--metrics", "127.0.0.1:0", "--grpc-threads",
              "3");
  const int descriptors = test_daemon_descriptors(&served);
  const long kib = resident_kib();
  if (test_full())
    run_clients(MAX_CLIENTS, 100000, 200);
  else
    run_clients(8, 3000, 150);
  await_idle();
  test_daemon_await_descriptors(&served, descriptors);
  long settled = resident_kib();
  for (int polls = 0; polls < SETTLE_POLLS && settled > kib + SLACK_KIB; polls++) {
    usleep(POLL_US);
    settled = resident_kib();
  }
  printf("%ld requests by %llu clients; descriptors %d, then %d; KiB resident %ld, then %ld\n",
         shared->done, (unsigned long long)started, descriptors, test_daemon_descriptors(&served),
         kib, settled);
  fflush(stdout);
  ck_assert_int_le(settled, kib + SLACK_KIB);
  test_daemon_stop(&served);
}
END_TEST

TEST_CASES(soak) { tcase_add_test(cases, killed_clients_leave_right_results_and_nothing_else); }
