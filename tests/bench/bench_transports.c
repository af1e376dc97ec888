/* What a daemon costs on each transport, beside the floor of that transport.
 *
 *   bench_transports [--json] [--small] [PART]
 *
 * --small only shows that it runs. PART picks the groups of rows whose names hold it. */
#include <pthread.h>
#include <stdio.h>
#include <stdlib.h>

#include "transports/floors.h"
#include "transports/neighbours.h"
#include "transports/processes.h"

enum { COLS = 8192, ROWS_PER_MIB = 64, SMALL_COLS = 1024, MAX_CLIENTS = 40, MAX_SAMPLES = 1 << 20 };

static bool json;
static int shrink = 1;
static bench_daemon served;
static int *unix_echo;
static const char *raw_server;

static const char *const TRANSPORTS[] = {"local", "grpc"};
static const char *address_of(const bench_daemon *daemon, int remote) {
  return remote ? daemon->grpc : daemon->local;
}

/* The ratio is `value` over `base`, which are both in `unit`. */
static void report(const char *name, int remote, const char *unit, double value, double base,
                   const char *target) {
  static int rows;
  if (json)
    printf("%s\n  {\"name\": \"%s\", \"transport\": \"%s\", \"unit\": \"%s\", \"value\": %.6g, "
           "\"base\": %.6g, \"ratio\": %.4g, \"target\": \"%s\"}",
           rows++ ? "," : "", name, TRANSPORTS[remote], unit, value, base, value / base, target);
  else
    printf("%-48s %-5s %9.4g %9.4g %-5s %6.2f  %s\n", name, TRANSPORTS[remote], value, base, unit,
           value / base, target);
  fflush(stdout);
}

static workload open_matrix(const char *address, int mib) {
  return open_workload(address, 1, (int64_t)mib / shrink * ROWS_PER_MIB, COLS);
}

static workload open_small(const char *address) { return open_workload(address, 1, 1, SMALL_COLS); }

static void compare_speeds(const char *name, int remote, workload *work, subject floor,
                           const char *target) {
  double seconds[2];
  floor.run(floor.context);
  time_in_turns((subject[]){{run_workload, work}, floor}, remote ? 7 : 21, 1, seconds);
  const double gigabytes = (double)fp8_tensor_bytes(work->tensors) / 1e9;
  report(name, remote, "GB/s", gigabytes / seconds[0], gigabytes / seconds[1], target);
}

static void shared_memory(void) {
  workload shared = open_matrix(served.local, 128), embedded = open_matrix("embedded", 128);
  compare_speeds("128 MiB by row / embedded", 0, &shared, (subject){run_workload, &embedded},
                 ">= 0.95");
  close_workload(&shared);
  close_workload(&embedded);
}

static void streaming(void) {
  workload work = open_matrix(served.grpc, 256);
  bare_channel raw = open_channel(raw_server);
  raw.op = &work.op;
  compare_speeds("256 MiB by row / raw stream", 1, &work, (subject){run_raw_stream, &raw},
                 ">= 0.7");
  close_channel(&raw);
  close_workload(&work);
}

static void small_requests(void) {
  bare_channel channel = open_channel(served.grpc);
  const subject floors[] = {{run_unix_echo, unix_echo}, {run_ping, &channel}};
  for (int remote = 0; remote < 2; remote++) {
    workload work = open_small(address_of(&served, remote));
    double seconds[2];
    time_in_turns((subject[]){{run_workload, &work}, floors[remote]}, 21, 300 / shrink, seconds);
    report(remote ? "small request / empty call" : "small request / bare round trip", remote, "us",
           seconds[0] * 1e6, seconds[1] * 1e6, remote ? "<= 1.3" : "<= 3");
    close_workload(&work);
  }
  close_channel(&channel);
}

/* Clients that each make `requests` small requests on a thread of their own. */
typedef struct crowd {
  int count;
  workload members[MAX_CLIENTS];
} crowd;

static int requests;

static void *run_member(void *work) {
  for (int i = 0; i < requests; i++) run_workload(work);
  return NULL;
}

static void run_crowd(void *context) {
  crowd *self = context;
  pthread_t threads[MAX_CLIENTS] = {0};
  for (int i = 0; i < self->count; i++)
    require(!pthread_create(&threads[i], NULL, run_member, &self->members[i]), "no thread");
  for (int i = 0; i < self->count; i++) pthread_join(threads[i], NULL);
}

static void close_crowd(crowd *self) {
  for (int i = 0; i < self->count; i++) close_workload(&self->members[i]);
}

static void many_clients(void) {
  static crowd crowds[] = {{32}, {1}};
  for (int remote = 0; remote < 2; remote++) {
    requests = (remote ? 200 : 1000) / shrink;
    for (int i = 0; i < 2; i++)
      for (int k = 0; k < crowds[i].count; k++)
        crowds[i].members[k] = open_small(address_of(&served, remote));
    double seconds[2];
    time_in_turns((subject[]){{run_crowd, crowds}, {run_crowd, crowds + 1}}, 5, 1, seconds);
    report("32 client threads / one", remote, "1/ms", 32e-3 * requests / seconds[0],
           1e-3 * requests / seconds[1], ">= 2");
    for (int i = 0; i < 2; i++) close_crowd(&crowds[i]);
  }
}

/* The threads of one process also share gRPC's one poller, which processes do not. */
static void many_processes(void) {
  static process_crowd crowds[] = {{32}, {1}};
  for (int remote = 0; remote < 2; remote++) {
    requests = (remote ? 400 : 1000) / shrink;
    for (int i = 0; i < 2; i++)
      open_process_crowd(&crowds[i], address_of(&served, remote), requests);
    double seconds[2];
    time_in_turns((subject[]){{run_process_crowd, crowds}, {run_process_crowd, crowds + 1}}, 5, 1,
                  seconds);
    report("32 client processes / one", remote, "1/ms", 32e-3 * requests / seconds[0],
           1e-3 * requests / seconds[1], ">= 2");
    for (int i = 0; i < 2; i++) close_process_crowd(&crowds[i]);
  }
}

typedef struct growth {
  const char *what;
  int clients[2], tensors[2], rows[2], cols, requests;
} growth;

/* Each size has a daemon of its own, whose peak is the memory. */
static void grow(const growth *by, int remote) {
  static crowd crowds[2];
  const bench_daemon daemons[] = {start_daemon(), start_daemon()};
  requests = (int)fp8_ceil_div(by->requests, shrink);
  for (int i = 0; i < 2; i++) {
    crowds[i].count = by->clients[i];
    for (int k = 0; k < by->clients[i]; k++)
      crowds[i].members[k] =
          open_workload(address_of(&daemons[i], remote), fp8_ceil_div(by->tensors[i], shrink),
                        fp8_ceil_div(by->rows[i], shrink), by->cols);
  }
  double seconds[2], bytes[2];
  time_in_turns((subject[]){{run_crowd, crowds}, {run_crowd, crowds + 1}}, 5, 1, seconds);
  for (int i = 0; i < 2; i++) {
    close_crowd(&crowds[i]);
    bytes[i] = stop_daemon(&daemons[i]);
  }
  char name[64];
  snprintf(name, sizeof name, "ten times the %s: time", by->what);
  report(name, remote, "ms", seconds[0] * 1e3, seconds[1] * 1e3, "<= 11");
  snprintf(name, sizeof name, "ten times the %s: daemon's memory", by->what);
  report(name, remote, "MB", bytes[0] / 1e6, bytes[1] / 1e6, "<= 11");
}

static void tenfold(void) {
  static const growth GROWTHS[] = {{"elements", {1, 1}, {1, 1}, {30720, 3072}, COLS, 1},
                                   {"tensors", {1, 1}, {200000, 20000}, {1, 1}, SMALL_COLS, 1},
                                   {"clients", {40, 4}, {1, 1}, {1, 1}, SMALL_COLS, 200}};
  for (size_t i = 0; i < sizeof GROWTHS / sizeof *GROWTHS; i++)
    for (int remote = 0; remote < 2; remote++) grow(&GROWTHS[i], remote);
}

/* A pause between requests keeps those that slip in between two slices from filling the sample. */
static double p99_ms(workload *work) {
  static double samples[MAX_SAMPLES];
  size_t count = 0;
  for (const double end = seconds_now() + 4.0 / shrink;
       seconds_now() < end && count < MAX_SAMPLES;) {
    nanosleep(&(struct timespec){0, 300000}, NULL);
    const double start = seconds_now();
    run_workload(work);
    samples[count++] = seconds_now() - start;
  }
  return quantile(samples, count, 0.99) * 1e3;
}

/* The two transports are two tenants. */
static void latency(void) {
  for (const neighbour *each = NEIGHBOURS; each->name; each++)
    for (int remote = 0; remote < 2; remote++) {
      workload small = open_small(address_of(&served, remote));
      const double alone = p99_ms(&small);
      each->start(&served, address_of(&served, !remote), shrink);
      const double beside = p99_ms(&small);
      stop_neighbours();
      char name[64];
      snprintf(name, sizeof name, "p99 beside %s / alone", each->name);
      report(name, remote, "ms", beside, alone, "value < 5");
      close_workload(&small);
    }
}

int main(int argc, char **argv) {
  static const struct {
    const char *name;
    void (*run)(void);
  } GROUPS[] = {{"shared", shared_memory}, {"small", small_requests},   {"stream", streaming},
                {"clients", many_clients}, {"clients", many_processes}, {"tenfold", tenfold},
                {"latency", latency}};
  if (argc == 3 && !strcmp(argv[1], NEVER_READ)) never_read(argv[2]);
  if (argc == 3 && !strcmp(argv[1], CROWD_MEMBER)) return run_crowd_member(argv[2]);
  const char *part = "";
  for (int i = 1; i < argc; i++) {
    if (!strcmp(argv[i], "--json"))
      json = true;
    else if (!strcmp(argv[i], "--small"))
      shrink = 16;
    else
      part = argv[i];
  }
  require(strstr("shared small stream clients tenfold latency", part),
          "takes [--json] [--small] [shared|small|stream|clients|tenfold|latency]");
  unix_echo = start_unix_echo();
  raw_server = start_raw_server();
  served = start_daemon();
  if (json)
    putchar('[');
  else
    printf("%-54s %9s %9s %-5s %6s  %s\n", "case", "value", "base", "", "ratio", "target");
  for (size_t i = 0; i < sizeof GROUPS / sizeof *GROUPS; i++)
    if (strstr(GROUPS[i].name, part)) GROUPS[i].run();
  if (json) puts("\n]");
  stop_daemon(&served);
  return 0;
}
