/* The one progress bar, on standard error if that is a terminal and --quiet is not given. The
 * frame ends it before it prints an error. */
#pragma once

#include "client/cli/cli.h"

void cli_progress_start(const cli *c, int64_t total_bytes);
void cli_progress_add(int64_t bytes, const char *label);
void cli_progress_clear(void); /* until it is next drawn */
void cli_progress_end(void);   /* safe in a signal handler */
