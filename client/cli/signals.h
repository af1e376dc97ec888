#pragma once

/* Has `handler` called, once, for SIGINT, SIGTERM and SIGHUP, unless they are ignored. */
void cli_catch_ending_signals(void (*handler)(int number));
