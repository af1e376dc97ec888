/* Many client processes count in a daemon that is killed, stopped, snapshotted and kept from
 * writing, all at random. Each must find exactly what was acknowledged to it, or be told. */
#include <signal.h>
#include <stdatomic.h>
#include <sys/mman.h>
#include <sys/prctl.h>
#include <sys/resource.h>
#include <sys/wait.h>
#include <unistd.h>

#include "tests/support/batch.h"
#include "tests/support/daemon.h"

enum {
  MAX_CLIENTS = 256,
  FULL_DISK_BYTES = 1 << 20,
  BALLAST_BYTES = 2 << 20,
  RETRY_US_PER_CLIENT = 2000
};

typedef struct progress {
  atomic_long done, told, checked;
  atomic_bool stop;
} progress;

static test_daemon served;
static progress *shared;
static char port[32];
static unsigned retry_us; /* so that clients that reconnect leave the daemon time to start */

/* A client has two counters that every batch advances together, and a leased one beside them. */
typedef struct counting {
  char names[3][32];
  bool knows;         /* it has had an answer since it began or was told of a loss */
  int64_t values[3];  /* in that answer */
  int64_t unanswered; /* batches since then whose outcome is unknown */
  int leases;
} counting;

static const char *judge(counting *self, const int64_t values[3]) {
  const int64_t steps = values[0] - self->values[0];
  if (values[0] != values[1]) return "the state is of two moments";
  if (self->knows && (steps < 1 || steps > 1 + self->unanswered))
    return "it was not told of a loss";
  if (self->knows && values[2] - self->values[2] != steps) return "its leased counter is off";
  memcpy(self->values, values, sizeof self->values);
  self->knows = true;
  self->unanswered = 0;
  return NULL;
}

static void take_new_lease(counting *self) {
  snprintf(self->names[2], sizeof self->names[2], "%d/%d", getpid(), self->leases++);
  self->knows = false;
}

/* Returns what is wrong, or NULL. */
static const char *count(counting *self, bool *is_answered) {
  int64_t values[3] = {0};
  const fp8d_list all =
      LIST(NEW(I64, self->names[0], 1), NEW(I64, self->names[1], 1), NEW(I64, self->names[2], 1));
  const fp8d_op ops[] = {
      OP(CREATE, .out = {all.tensors, 2}, .options = FP8D_EXIST_OK),
      OP(CREATE, .out = {all.tensors + 2, 1}, .options = FP8D_EXIST_OK | FP8D_LEASED),
      OP(ADVANCE, .x = all),
      OP(READ, .x = all,
         .out = LIST(HOST(I64, values, 1), HOST(I64, values + 1, 1), HOST(I64, values + 2, 1)))};
  const fp8d_status status = self->knows ? test_run_batch(ops + 2, 2) : test_run_batch(ops, 4);
  *is_answered = status == FP8D_OK || status == FP8D_STATE_LOST;
  shared->done += *is_answered;
  if (status == FP8D_OK) return judge(self, values);
  if (status == FP8D_STATE_LOST) {
    shared->told++;
    take_new_lease(self);
    return NULL;
  }
  self->unanswered += test_error.outcome == FP8D_OUTCOME_UNKNOWN;
  usleep(retry_us);
  return status == FP8D_UNAVAILABLE ? NULL : test_error.message;
}

static int run_client(int slot) {
  prctl(PR_SET_PDEATHSIG, SIGKILL);
  while (fp8d_connect(slot % 2 ? port : served.local, TEST_PATIENTLY, &test_client, NULL))
    usleep(retry_us);
  counting self = {0};
  snprintf(self.names[0], sizeof self.names[0], "a%d", slot);
  snprintf(self.names[1], sizeof self.names[1], "z%d", slot);
  take_new_lease(&self);
  const char *fault = NULL;
  for (bool is_last = false, is_answered = false; !fault && !(is_last && is_answered);) {
    is_last = shared->stop;
    fault = count(&self, &is_answered);
  }
  if (fault) fprintf(stderr, "client %d: %s\n", slot, fault);
  shared->checked += !fault;
  fp8d_close(test_client);
  return fault != NULL;
}

static pid_t start_client(int slot) {
  const pid_t client = fork();
  ck_assert_int_ge(client, 0);
  if (client == 0) _exit(run_client(slot));
  return client;
}

static void start_daemon(void) {
  TEST_DAEMON(&served, "--device", "cpu", "--listen", port, "--state-dir", "state",
              "--save-seconds", "1", "--grpc-threads", "2", "--log-level", "error");
}

/* This process forks, so it leaves all calls to `fp8`. */
static int fp8(const char *command, bool over_grpc) {
  static test_process process;
  return TEST_RUN(&process, "fp8", command, "--server", over_grpc ? port : served.local);
}

/* No snapshot fits under this limit on a file's size, since each holds the ballast. */
static void set_disk_full(bool is_full) {
  const struct rlimit size = {is_full ? FULL_DISK_BYTES : RLIM_INFINITY, RLIM_INFINITY};
  ck_assert_int_eq(prlimit(served.process.pid, RLIMIT_FSIZE, &size, NULL), 0);
}

enum { KILL_CLIENT, SNAPSHOT, FILL_DISK, KILL_DAEMON, STOP_DAEMON, EVENTS };

static void cause(int event, uint64_t *seed, pid_t *clients, int client_count) {
  static bool is_full;
  const int slot = (int)(test_random(seed) % (uint64_t)client_count);
  int status = 0;
  switch (event) {
  case KILL_CLIENT:
    kill(clients[slot], SIGKILL);
    waitpid(clients[slot], &status, 0);
    ck_assert_msg(status == SIGKILL, "client %d has failed", slot);
    clients[slot] = start_client(slot);
    return;
  case SNAPSHOT: ck_assert_int_eq(fp8("snapshot", slot % 2), is_full); return;
  case FILL_DISK: set_disk_full(is_full = !is_full); return;
  case KILL_DAEMON: test_daemon_kill(&served); break;
  default:
    kill(served.process.pid, SIGTERM);
    status = test_finish(&served.process);
    ck_assert_msg(status == 0 || (status == 1 && is_full), "%d: %.3000s", status,
                  served.process.err);
  }
  is_full = false;
  start_daemon();
}

static void add_ballast(void) {
  static test_process process;
  char size[16];
  snprintf(size, sizeof size, "%d", BALLAST_BYTES);
  for (int over_grpc = 0; over_grpc < 2; over_grpc++) {
    ck_assert_int_eq(TEST_RUN(&process, "fp8", "tensor", "create", "m", size, "--server",
                              over_grpc ? port : served.local),
                     0);
    ck_assert_int_eq(fp8("snapshot", over_grpc), 0);
  }
}

START_TEST(every_client_has_its_state_or_is_told) {
  const int client_count = test_full() ? MAX_CLIENTS : 8;
  const long requests = test_full() ? 1000000 : 10000, events = test_full() ? 400 : 25;
  shared = mmap(NULL, sizeof *shared, PROT_READ | PROT_WRITE, MAP_SHARED | MAP_ANONYMOUS, -1, 0);
  retry_us = RETRY_US_PER_CLIENT * (unsigned)client_count;
  test_reserve_port(port, sizeof port);
  start_daemon();
  add_ballast();
  pid_t clients[MAX_CLIENTS];
  for (int slot = 0; slot < client_count; slot++) clients[slot] = start_client(slot);
  uint64_t seed = 7;
  long caused[EVENTS] = {0};
  for (long i = 0; i < events; i++) {
    for (const long due = shared->done + requests / events; shared->done < due; usleep(1000))
      ck_assert_msg(waitpid(-1, NULL, WNOHANG) == 0, "a client or the daemon ended early");
    const int event = (int)(i < EVENTS ? (uint64_t)i : test_random(&seed) % EVENTS);
    cause(event, &seed, clients, client_count);
    caused[event]++;
  }
  shared->stop = true;
  for (int slot = 0; slot < client_count; slot++) waitpid(clients[slot], NULL, 0);
  printf(
      "%ld requests; %ld clients killed, %ld snapshots, %ld changes of a full disk, %ld crashes, "
      "%ld stops; %ld notices of a loss; %ld of %d clients right\n",
      shared->done, caused[KILL_CLIENT], caused[SNAPSHOT], caused[FILL_DISK], caused[KILL_DAEMON],
      caused[STOP_DAEMON], shared->told, shared->checked, client_count);
  fflush(stdout);
  ck_assert_int_eq(shared->checked, client_count);
  ck_assert_int_gt(shared->told, 0);
  set_disk_full(false);
  test_daemon_stop(&served);
}
END_TEST

TEST_CASES(crashes) { tcase_add_test(cases, every_client_has_its_state_or_is_told); }
