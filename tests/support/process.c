#include "tests/support/process.h"

#include <fcntl.h>
#include <limits.h>
#include <signal.h>
#include <stdlib.h>
#include <sys/mman.h>
#include <sys/prctl.h>
#include <sys/resource.h>
#include <sys/wait.h>
#include <unistd.h>

#include "tests/support/test.h"

const char *test_program(const char *name) {
  static __thread char path[PATH_MAX];
  if (strchr(name, '/')) return name;
  const ssize_t length = readlink("/proc/self/exe", path, sizeof path - 64);
  ck_assert_int_gt(length, 0);
  path[length] = 0;
  snprintf(strrchr(path, '/'), 64, "/../bin/%s", name);
  return path;
}

/* Output goes to a memfd, so that a test can count the files in its directory. */
static int open_capture(char *path, size_t capacity) {
  const int fd = memfd_create("output", MFD_CLOEXEC);
  ck_assert_int_ge(fd, 0);
  snprintf(path, capacity, "/proc/self/fd/%d", fd);
  return fd;
}

static void read_capture(const char *path, char *text, size_t capacity) {
  char *content = test_read_file(path, NULL);
  snprintf(text, capacity, "%s", content);
  free(content);
}

static void read_output(test_process *process) {
  read_capture(process->out_path, process->out, sizeof process->out);
  read_capture(process->err_path, process->err, sizeof process->err);
}

void test_start(test_process *process, const char *const *argv) {
  const char *program = test_program(argv[0]);
  const int out = open_capture(process->out_path, sizeof process->out_path);
  const int err = open_capture(process->err_path, sizeof process->err_path);
  process->pid = fork();
  if (process->pid == 0) {
    prctl(PR_SET_PDEATHSIG, SIGKILL);
    dup2(open("/dev/null", O_RDONLY | O_CLOEXEC), STDIN_FILENO);
    dup2(out, STDOUT_FILENO);
    dup2(err, STDERR_FILENO);
    execv(program, (char *const *)argv);
    _exit(127);
  }
  ck_assert_int_gt(process->pid, 0);
}

int test_finish(test_process *process) {
  int status;
  struct rusage usage;
  ck_assert_int_eq(wait4(process->pid, &status, 0, &usage), process->pid);
  process->status = WIFEXITED(status) ? WEXITSTATUS(status) : 128 + WTERMSIG(status);
  process->peak_kib = usage.ru_maxrss;
  read_output(process);
  return process->status;
}

void test_await_output(test_process *process, const char *text) {
  for (;;) {
    siginfo_t ended = {0};
    waitid(P_PID, (id_t)process->pid, &ended, WEXITED | WNOHANG | WNOWAIT);
    read_output(process);
    if (strstr(process->out, text)) return;
    ck_assert_msg(!ended.si_pid, "ended before \"%s\": %.2000s", text, process->err);
    usleep(2000);
  }
}
