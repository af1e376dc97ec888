#include "neighbours.h"

#include <pthread.h>
#include <signal.h>
#include <stdatomic.h>
#include <stdio.h>
#include <stdlib.h>
#include <sys/prctl.h>
#include <sys/wait.h>
#include <unistd.h>

#include "proto/address.h"

enum { BUSY_CLIENTS = 8, DEAF_PER_TRANSPORT = 10, NAMES = 100000 };

static atomic_bool goes_on;
static workload works[BUSY_CLIENTS];
static pthread_t threads[BUSY_CLIENTS];
static int thread_count, deaf_count, deaf_sockets[DEAF_PER_TRANSPORT];
static pid_t deaf_processes[DEAF_PER_TRANSPORT];
static size_t name_count;

static void start_thread(workload work, void *(*run)(void *work)) {
  works[thread_count] = work;
  goes_on = true;
  require(!pthread_create(&threads[thread_count], NULL, run, &works[thread_count]), "no thread");
  thread_count++;
}

static void *keep_running(void *work) {
  while (goes_on) run_workload(work);
  return NULL;
}

static void start_streaming(const bench_daemon *daemon, const char *address, int shrink) {
  (void)daemon;
  start_thread(open_workload(address, 1, 65536 / shrink, 8192), keep_running);
}

static void start_busy(const bench_daemon *daemon, const char *address, int shrink) {
  (void)address, (void)shrink;
  for (int i = 0; i < BUSY_CLIENTS; i++)
    start_thread(open_workload(daemon->grpc, 1, 1, 1024), keep_running);
}

/* Creates, describes and frees 100,000 resident tensors. */
static void *keep_planning(void *work) {
  fp8d_client *client = ((workload *)work)->client;
  const size_t count = name_count;
  fp8d_tensor *tensors = calloc(count, sizeof *tensors);
  char(*names)[16] = calloc(count, sizeof *names);
  if (!tensors || !names) abort();
  for (size_t i = 0; i < count; i++) {
    snprintf(names[i], sizeof *names, "%u", (unsigned)i);
    tensors[i] = (fp8d_tensor){FP8D_E4M3FN, 1, FP8D_RESIDENT, .name = names[i], .shape = {16}};
  }
  const fp8d_op ops[] = {FP8D_OP(FP8D_OP_CREATE, .out = {tensors, count}),
                         FP8D_OP(FP8D_OP_DESCRIBE), FP8D_OP(FP8D_OP_FREE, .x = {tensors, count})};
  for (fp8d_error error; goes_on;)
    for (int i = 0; i < 3; i++) require(!fp8d_run(client, &ops[i], 1, NULL, &error), error.message);
  free(tensors);
  free(names);
  return NULL;
}

static void start_planning(const bench_daemon *daemon, const char *address, int shrink) {
  (void)daemon;
  name_count = NAMES / shrink;
  start_thread(open_workload(address, 1, 1, 1), keep_planning);
}

void never_read(const char *address) {
  enum { CALLS = 4, BYTES = 1 << 20 };
  prctl(PR_SET_PDEATHSIG, SIGKILL);
  fp8d_client *client = open_workload(address, 1, 1, 1).client;
  static char outputs[CALLS][BYTES];
  for (int i = 0; i < CALLS; i++) {
    const fp8d_tensor out = fp8_vector(FP8D_U8, BYTES, outputs[i]);
    fp8d_request *request;
    require(!fp8d_submit(client, &FP8D_OP(FP8D_OP_ZERO, .x = {&out, 1}), 1, NULL, &request, NULL),
            "cannot submit");
  }
  raise(SIGSTOP);
  _exit(EXIT_FAILURE);
}

/* Asks for the status until the daemon stops reading. */
static int open_deaf_socket(const char *address) {
  static const char STATUS_FRAME[] = "FP8\1\6\0\0\0\x0A\4\x0A\2\x08\x40";
  struct sockaddr_un path;
  const int fd = socket(AF_UNIX, SOCK_STREAM | SOCK_CLOEXEC, 0);
  require(!proto_socket_address(strchr(address, '/'), &path, NULL) &&
              !connect(fd, (struct sockaddr *)&path, sizeof path) &&
              !setsockopt(fd, SOL_SOCKET, SO_SNDTIMEO, &(struct timeval){0, 50000},
                          sizeof(struct timeval)),
          "cannot connect");
  while (send(fd, STATUS_FRAME, sizeof STATUS_FRAME - 1, MSG_NOSIGNAL) > 0) continue;
  return fd;
}

static void start_deaf(const bench_daemon *daemon, const char *address, int shrink) {
  (void)address;
  for (; deaf_count < (DEAF_PER_TRANSPORT + shrink - 1) / shrink; deaf_count++) {
    deaf_sockets[deaf_count] = open_deaf_socket(daemon->local);
    const pid_t child = deaf_processes[deaf_count] = fork();
    if (child == 0) {
      execl("/proc/self/exe", "bench_transports", NEVER_READ, daemon->grpc, NULL);
      _exit(EXIT_FAILURE);
    }
    int status = 0;
    require(waitpid(child, &status, WUNTRACED) == child && WIFSTOPPED(status), "a client failed");
  }
}

const neighbour NEIGHBOURS[] = {{"1 GiB tensors", start_streaming},
                                {"8 busy gRPC clients", start_busy},
                                {"20 clients that never read", start_deaf},
                                {"100,000 names", start_planning},
                                {NULL}};

void stop_neighbours(void) {
  goes_on = false;
  for (; thread_count > 0; thread_count--) {
    pthread_join(threads[thread_count - 1], NULL);
    close_workload(&works[thread_count - 1]);
  }
  for (; deaf_count > 0; deaf_count--) {
    close(deaf_sockets[deaf_count - 1]);
    kill(deaf_processes[deaf_count - 1], SIGKILL);
    waitpid(deaf_processes[deaf_count - 1], NULL, 0);
  }
}
