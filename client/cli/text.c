#include "client/cli/text.h"

#include <locale.h>
#include <math.h>
#include <stdio.h>
#include <string.h>
#include <wchar.h>

#include "core/error.h"

cli_short_text cli_size(int64_t bytes) {
  static const char *const units[] = {"B", "KiB", "MiB", "GiB", "TiB", "PiB", "EiB"};
  double size = (double)bytes;
  int unit = 0;
  for (; size >= 1023.5; unit++) size /= 1024;
  const int decimals = unit == 0 ? 0 : (size < 9.995) + (size < 99.95);
  cli_short_text out;
  snprintf(out.text, sizeof out.text, "%.*f %s", decimals, size, units[unit]);
  return out;
}

cli_short_text cli_duration(double seconds) {
  cli_short_text out;
  const int whole = (int)fmin(seconds + 0.5, INT32_MAX);
  if (seconds < 0.9995)
    snprintf(out.text, sizeof out.text, "%.*f ms", seconds < 0.01, seconds * 1000);
  else if (seconds < 59.95)
    snprintf(out.text, sizeof out.text, "%.1f s", seconds);
  else if (whole < 3600)
    snprintf(out.text, sizeof out.text, "%d min %02d s", whole / 60, whole % 60);
  else
    snprintf(out.text, sizeof out.text, "%d h %02d min", whole / 3600, whole / 60 % 60);
  return out;
}

cli_long_text cli_safe(const char *text) {
  cli_long_text out;
  const size_t length = strlen(fp8_escape(out.text, sizeof out.text - 3, text));
  if (length + 8 >= sizeof out.text) memcpy(out.text + length, "...", 4);
  return out;
}

int cli_text_width(const char *text) {
  static locale_t utf8;
  if (!utf8) utf8 = newlocale(LC_CTYPE_MASK, "C.UTF-8", NULL);
  const locale_t before = uselocale(utf8);
  int width = 0;
  for (size_t left = strlen(text), step; left > 0; text += step, left -= step) {
    wchar_t character = 0;
    step = (unsigned char)*text < 0x80 ? 1 : mbrtowc(&character, text, left, &(mbstate_t){0});
    if (step > left) step = 1;
    width += character && wcwidth(character) >= 0 ? wcwidth(character) : 1;
  }
  uselocale(before);
  return width;
}
