#include "client/cli/progress.h"

#include <stdatomic.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/ioctl.h>
#include <unistd.h>

#include "client/cli/text.h"
#include "core/clock.h"
#include "core/inline.h"

enum { REDRAW_NS = 100 * 1000 * 1000, BAR_WIDTH = 20 };

static struct {
  atomic_bool enabled, visible;
  int64_t total, done, started, drawn;
} bar;

void cli_progress_start(const cli *c, int64_t total_bytes) {
  const char *terminal = getenv("TERM");
  bar.enabled =
      isatty(STDERR_FILENO) && !cli_has(c, "quiet") && terminal && strcmp(terminal, "dumb") != 0;
  bar.total = total_bytes;
  bar.done = 0;
  bar.started = bar.drawn = fp8_now_ns();
}

static int terminal_columns(void) {
  struct winsize size;
  return ioctl(STDERR_FILENO, TIOCGWINSZ, &size) == 0 && size.ws_col ? size.ws_col : 80;
}

/* The line stays short of the last column: one that wraps cannot be redrawn. */
static void draw(double seconds, const char *label) {
  const double share = (double)fp8_min(bar.done, bar.total) / (double)bar.total;
  const int filled = (int)(share * BAR_WIDTH);
  char line[192];
  snprintf(line, sizeof line, "%3d%% [%.*s%*s] %s of %s, %s/s, %s left", (int)(share * 100), filled,
           "####################", BAR_WIDTH - filled, "", cli_size(bar.done).text,
           cli_size(bar.total).text, cli_size((int64_t)((double)bar.done / seconds)).text,
           cli_duration(1 + seconds * (1 - share) / share).text);
  const int columns = terminal_columns() - 1;
  const cli_long_text name = cli_safe(label ? label : "");
  const bool fits = (int)strlen(line) + 2 + cli_text_width(name.text) <= columns;
  bar.visible = true;
  fprintf(stderr, "\r%.*s%s%s\033[K", columns, line, fits ? "  " : "", fits ? name.text : "");
}

void cli_progress_add(int64_t bytes, const char *label) {
  bar.done += bytes;
  if (!bar.enabled || bar.done <= 0 || bar.total <= 0) return;
  const int64_t now = fp8_now_ns();
  if (now - bar.drawn < REDRAW_NS && !(bar.visible && bar.done >= bar.total)) return;
  bar.drawn = now;
  draw((double)(now - bar.started) / 1e9, label);
}

void cli_progress_clear(void) {
  if (atomic_exchange(&bar.visible, false) && write(STDERR_FILENO, "\r\033[K", 4) < 0)
    bar.enabled = false;
}

void cli_progress_end(void) {
  bar.enabled = false;
  cli_progress_clear();
}
