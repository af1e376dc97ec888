#include "core/error.h"

#include <stdarg.h>
#include <stdio.h>
#include <string.h>

const char *fp8d_status_name(fp8d_status status) {
  switch (status) {
#define X(name, number, text)                                                                      \
  case FP8D_##name: return text;
    FP8D_STATUSES(X)
#undef X
  }
  return "unknown";
}

/* The length of the character at `text`, or 0 if it is not UTF-8. */
static size_t decode_utf8(const unsigned char *text, size_t left, uint32_t *point) {
  static const uint32_t least[] = {0, 0, 0x80, 0x800, 0x10000};
  *point = text[0];
  if (text[0] < 0x80) return 1;
  if (text[0] < 0xC0 || text[0] >= 0xF8) return 0;
  const size_t length = 2 + (text[0] >= 0xE0) + (text[0] >= 0xF0);
  if (length > left) return 0;
  *point &= 0x7FU >> length;
  for (size_t i = 1; i < length; i++) {
    if ((text[i] & 0xC0) != 0x80) return 0;
    *point = *point << 6 | (text[i] & 0x3FU);
  }
  const bool surrogate = *point >= 0xD800 && *point <= 0xDFFF;
  return *point < least[length] || *point > 0x10FFFF || surrogate ? 0 : length;
}

static bool steers_terminal(uint32_t point) {
  return point < 0x20 || (point >= 0x7F && point < 0xA0) || (point >= 0x2028 && point <= 0x202E) ||
         (point >= 0x2066 && point <= 0x2069);
}

bool fp8_is_utf8(const char *text, size_t length) {
  uint32_t point;
  for (size_t at = 0, step; at < length; at += step) {
    step = decode_utf8((const unsigned char *)text + at, length - at, &point);
    if (!step) return false;
  }
  return true;
}

char *fp8_escape(char *out, size_t capacity, const char *text) {
  size_t used = 0;
  for (size_t left = strlen(text); left > 0;) {
    uint32_t point;
    size_t length = decode_utf8((const unsigned char *)text, left, &point);
    const bool plain = length && !steers_terminal(point);
    if (used + (plain ? length : 4) >= capacity) break;
    if (plain) {
      memcpy(out + used, text, length);
      used += length;
    } else {
      used += (size_t)snprintf(out + used, 5, "\\x%02X", (unsigned char)*text);
      length = 1;
    }
    text += length;
    left -= length;
  }
  out[used] = 0;
  return out;
}

/* A long name or path loses its middle, since the cause stands at the end of the line. */
static void store_message(fp8d_error *error, const char *raw) {
  char text[16384] = "";
  const size_t length = strlen(fp8_escape(text, sizeof text, raw));
  if (length < sizeof error->message) {
    memcpy(error->message, text, length + 1);
    return;
  }
  int head = 200;
  const char *tail = text + length - 290;
  while ((text[head] & 0xC0) == 0x80) head--;
  while ((*tail & 0xC0) == 0x80) tail++;
  snprintf(error->message, sizeof error->message, "%.*s...%.290s", head, text, tail);
}

void fp8_error_set(fp8d_error *error, fp8d_status status, const char *format, ...) {
  if (!error) return;
  char raw[8192];
  va_list arguments;
  va_start(arguments, format);
  vsnprintf(raw, sizeof raw, format, arguments);
  va_end(arguments);
  error->status = status;
  error->outcome = FP8D_NOT_RUN;
  store_message(error, raw);
}

void fp8_error_prefix(fp8d_error *error, const char *format, ...) {
  if (!error) return;
  char raw[8192];
  va_list arguments;
  va_start(arguments, format);
  vsnprintf(raw, sizeof raw - sizeof error->message - 2, format, arguments);
  va_end(arguments);
  const size_t used = strlen(raw);
  snprintf(raw + used, sizeof raw - used, ": %s", error->message);
  store_message(error, raw);
}
