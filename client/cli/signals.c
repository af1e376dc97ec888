#include "client/cli/signals.h"

#include <signal.h>
#include <stddef.h>

void cli_catch_ending_signals(void (*handler)(int number)) {
  static const int endings[] = {SIGINT, SIGTERM, SIGHUP};
  const struct sigaction action = {.sa_handler = handler, .sa_flags = SA_RESETHAND};
  for (size_t i = 0; i < sizeof endings / sizeof *endings; i++) {
    struct sigaction inherited;
    sigaction(endings[i], NULL, &inherited);
    if (inherited.sa_handler != SIG_IGN) sigaction(endings[i], &action, NULL);
  }
}
