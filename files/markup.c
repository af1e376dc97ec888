#include "files/markup.h"

#include <string.h>

#include "core/error.h"

void file_put_markup_text(FILE *out, const char *text) {
  char safe[4 * FP8D_MAX_NAME];
  for (const char *c = fp8_escape(safe, sizeof safe, text); *c; c++) {
    if (strchr("&<>\"'", *c))
      fprintf(out, "&#%d;", *c);
    else
      fputc(*c, out);
  }
}
