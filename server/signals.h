/* Every signal that would end the daemon with its state unsaved. */
#pragma once

#include <signal.h>
#include <uv.h>

typedef struct server_signals {
  uv_signal_t handles[NSIG];
} server_signals;

/* Has the loop call `on_signal`. Apart from SIGTERM, SIGINT and SIGHUP, a signal that is ignored
 * stays so. One that tells of a fault, such as SIGABRT, counts as SIGTERM if another process has
 * sent it. */
void server_signals_catch(server_signals *signals, uv_loop_t *loop, uv_signal_cb on_signal);
