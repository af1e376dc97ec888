#include "harness.h"

#include <limits.h>
#include <signal.h>
#include <stdio.h>
#include <stdlib.h>
#include <sys/prctl.h>
#include <sys/wait.h>
#include <unistd.h>

#include "core/clock.h"

enum { MAX_TURNS = 64 };

void require(bool holds, const char *what) {
  if (holds) return;
  fprintf(stderr, "bench_transports: %s\n", what);
  _exit(EXIT_FAILURE);
}

static void run_daemon(const char *socket, int output) {
  char self[PATH_MAX], program[PATH_MAX + 16];
  require(realpath("/proc/self/exe", self), "cannot find this program");
  snprintf(program, sizeof program, "%.*s/../bin/fp8d", (int)(strrchr(self, '/') - self), self);
  prctl(PR_SET_PDEATHSIG, SIGTERM);
  dup2(output, STDOUT_FILENO);
  execl(program, program, "--socket", socket, "--listen", "127.0.0.1:0", "--device", "cpu",
        "--log-level", "error", NULL);
  require(false, "cannot start ../bin/fp8d");
}

bench_daemon start_daemon(void) {
  char folder[] = "/tmp/fp8d-bench-XXXXXX";
  int ends[2];
  require(mkdtemp(folder) && pipe(ends) == 0, "cannot make a folder in /tmp");
  bench_daemon daemon = {0};
  snprintf(daemon.local, sizeof daemon.local, "unix:%s/fp8d.sock", folder);
  daemon.pid = fork();
  if (daemon.pid == 0) run_daemon(strchr(daemon.local, '/'), ends[1]);
  close(ends[1]);
  FILE *output = fdopen(ends[0], "r");
  char line[256];
  while (fgets(line, sizeof line, output) && !strstr(line, "is ready"))
    sscanf(line, "grpc %63s", daemon.grpc);
  fclose(output);
  require(*daemon.grpc, "the daemon did not start");
  return daemon;
}

double stop_daemon(const bench_daemon *daemon) {
  char text[256];
  snprintf(text, sizeof text, "/proc/%d/status", daemon->pid);
  FILE *status = fopen(text, "re");
  require(status, "the daemon is gone");
  double kib = 0;
  while (fgets(text, sizeof text, status))
    if (!strncmp(text, "VmHWM:", 6)) kib = strtod(text + 6, NULL);
  fclose(status);
  kill(daemon->pid, SIGTERM);
  waitpid(daemon->pid, NULL, 0);
  snprintf(text, sizeof text, "%s.lock", strchr(daemon->local, '/'));
  unlink(text);
  *strrchr(text, '/') = '\0';
  rmdir(text);
  return kib * 1024;
}

static void fill_list(workload *work, fp8d_tensor *list, size_t count, fp8d_tensor like) {
  const size_t bytes = (size_t)fp8_tensor_bytes(&like);
  fp8d_error error;
  require(!fp8d_alloc(work->client, FP8D_HOST, count * bytes, &like.data, &error), error.message);
  for (size_t i = 0; i < count; i++, like.data = (char *)like.data + bytes) list[i] = like;
}

workload open_workload(const char *address, size_t count, int64_t rows, int64_t cols) {
  workload work = {.tensors = calloc(3 * count, sizeof(fp8d_tensor))};
  fp8d_tensor *x = work.tensors, *out = x + count, *scales = out + count;
  fp8d_error error;
  const fp8d_connect_options options = {sizeof options, .device = "cpu"};
  require(x, "out of memory");
  require(!fp8d_connect(address, &options, &work.client, &error), error.message);
  fill_list(&work, x, count, (fp8d_tensor){FP8D_BF16, 2, .shape = {rows, cols}});
  fill_list(&work, out, count, (fp8d_tensor){FP8D_E4M3FN, 2, .shape = {rows, cols}});
  fill_list(&work, scales, count, (fp8d_tensor){FP8D_F32, 2, .shape = {rows, 1}});
  uint16_t *values = x->data;
  for (size_t i = 0; i < count * (size_t)(rows * cols); i++)
    values[i] = (uint16_t)((i * 40503 & 0x83FF) | 0x3C00);
  work.op = FP8D_OP(FP8D_OP_QUANTIZE, .x = {x, count}, .out = {out, count},
                    .scale_inv = {scales, count}, .tile = FP8D_TILE_ROW);
  run_workload(&work);
  return work;
}

void run_workload(void *work) {
  const workload *self = work;
  fp8d_error error;
  require(!fp8d_run(self->client, &self->op, 1, NULL, &error), error.message);
}

void close_workload(workload *work) {
  fp8d_close(work->client);
  free(work->tensors);
}

double seconds_now(void) { return (double)fp8_now_ns() / 1e9; }

static int compare(const void *a, const void *b) {
  return (*(const double *)a > *(const double *)b) - (*(const double *)a < *(const double *)b);
}

double quantile(double *values, size_t count, double share) {
  qsort(values, count, sizeof *values, compare);
  return values[(size_t)(share * (double)(count - 1))];
}

void time_in_turns(const subject subjects[2], int turns, int repeats, double seconds[2]) {
  double times[2][MAX_TURNS];
  for (int turn = 0; turn < turns; turn++)
    for (int i = 0; i < 2; i++) {
      const double start = seconds_now();
      for (int run = 0; run < repeats; run++) subjects[i].run(subjects[i].context);
      times[i][turn] = (seconds_now() - start) / repeats;
    }
  for (int i = 0; i < 2; i++) seconds[i] = quantile(times[i], (size_t)turns, 0.5);
}
