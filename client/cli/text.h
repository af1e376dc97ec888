/* Sizes, durations and names as text for a terminal. */
#pragma once

#include <stdint.h>

/* Text for use within one expression: printf("%s", cli_size(bytes).text) */
typedef struct cli_short_text {
  char text[32];
} cli_short_text;

typedef struct cli_long_text {
  char text[1024];
} cli_long_text;

cli_short_text cli_size(int64_t bytes);      /* "512 B", "1.50 GiB" */
cli_short_text cli_duration(double seconds); /* "12 ms", "3.2 s", "4 min 05 s" */
cli_long_text cli_safe(const char *text);    /* escaped for a terminal; a long one ends in "..." */
static inline const char *cli_plural(int64_t count) { return count == 1 ? "" : "s"; }

/* The columns that UTF-8 text takes on a terminal. */
int cli_text_width(const char *text);
