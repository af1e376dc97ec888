#include "server/signals.h"

#include <stdbool.h>
#include <unistd.h>

static bool is_among(int number, const int *numbers) {
  while (*numbers && *numbers != number) numbers++;
  return *numbers != 0;
}

/* After a true fault, the state cannot be trusted, and the last snapshot stands. */
static void on_fault(int number, siginfo_t *about, void *context) {
  (void)context;
  if (about->si_code <= 0 && about->si_pid != getpid()) {
    kill(getpid(), SIGTERM);
    return;
  }
  signal(number, SIG_DFL);
  raise(number);
}

void server_signals_catch(server_signals *signals, uv_loop_t *loop, uv_signal_cb on_signal) {
  static const int always[] = {SIGTERM, SIGINT, SIGHUP, 0};
  static const int ending[] = {SIGQUIT, SIGUSR1, SIGUSR2, SIGALRM,   SIGVTALRM, SIGPROF,
                               SIGXCPU, SIGIO,   SIGPWR,  SIGSTKFLT, 0};
  static const int faults[] = {SIGABRT, SIGSEGV, SIGBUS, SIGFPE, SIGILL, SIGTRAP, SIGSYS, 0};
  for (int number = 1; number < NSIG; number++) {
    struct sigaction action;
    const bool is_default = sigaction(number, NULL, &action) == 0 && action.sa_handler == SIG_DFL;
    const bool ends = is_among(number, ending) || number >= SIGRTMIN;
    if (is_default && is_among(number, faults)) {
      action = (struct sigaction){.sa_sigaction = on_fault, .sa_flags = SA_SIGINFO | SA_RESTART};
      sigaction(number, &action, NULL);
    } else if (is_among(number, always) || (is_default && ends)) {
      uv_signal_init(loop, &signals->handles[number]);
      uv_signal_start(&signals->handles[number], on_signal, number);
    }
  }
}
