#include "processes.h"

#include <stdlib.h>
#include <sys/socket.h>
#include <sys/wait.h>
#include <unistd.h>

int run_crowd_member(const char *address) {
  workload work = open_workload(address, 1, 1, 1024);
  for (int requests; recv(STDIN_FILENO, &requests, sizeof requests, 0) > 0;) {
    for (int i = 0; i < requests; i++) run_workload(&work);
    send(STDIN_FILENO, &requests, sizeof requests, 0);
  }
  close_workload(&work);
  return EXIT_SUCCESS;
}

void run_process_crowd(void *context) {
  process_crowd *crowd = context;
  int made;
  for (int i = 0; i < crowd->count; i++)
    send(crowd->sockets[i], &crowd->requests, sizeof crowd->requests, MSG_NOSIGNAL);
  for (int i = 0; i < crowd->count; i++)
    require(recv(crowd->sockets[i], &made, sizeof made, 0) > 0, "a client failed");
}

void open_process_crowd(process_crowd *crowd, const char *address, int requests) {
  for (int i = 0; i < crowd->count; i++) {
    int ends[2];
    require(!socketpair(AF_UNIX, SOCK_SEQPACKET | SOCK_CLOEXEC, 0, ends), "no socket");
    crowd->members[i] = fork();
    if (crowd->members[i] == 0) {
      dup2(ends[1], STDIN_FILENO);
      execl("/proc/self/exe", "bench_transports", CROWD_MEMBER, address, NULL);
      _exit(EXIT_FAILURE);
    }
    close(ends[1]);
    crowd->sockets[i] = ends[0];
  }
  crowd->requests = 1; /* so that all have connected */
  run_process_crowd(crowd);
  crowd->requests = requests;
}

void close_process_crowd(process_crowd *crowd) {
  for (int i = 0; i < crowd->count; i++) {
    close(crowd->sockets[i]);
    waitpid(crowd->members[i], NULL, 0);
  }
}
