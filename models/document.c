#include "models/document.h"

#include <ctype.h>
#include <iconv.h>
#include <stdlib.h>
#include <string.h>

#include "models/disk.h"

/* An opaque token is a string of this mark and the token's bytes in hexadecimal. */
static const char mark[] = "\"\\u0001";
enum { MARK_LENGTH = sizeof mark - 1, SAFE_DIGITS = 18 };

/* The length of the string, the word or the single character at `text`, which ends in NUL. */
static size_t token_length(const char *text) {
  if (text[0] != '"') {
    size_t length = 0;
    while (isalnum((unsigned char)text[length]) || (text[length] && strchr("+-.", text[length])))
      length++;
    return length ? length : 1;
  }
  size_t length = 1;
  while (text[length] && text[length] != '"')
    length += text[length] == '\\' && text[length + 1] ? 2 : 1;
  return length + (text[length] == '"');
}

static bool is_word(const char *token, size_t length, const char *word) {
  return strlen(word) == length && memcmp(token, word, length) == 0;
}

/* Jansson judges a copy in which the escapes that only Python takes are harmless ones. */
static bool is_opaque_string(const char *token, size_t length) {
  if (!memmem(token, length, "\\u", 2)) return false;
  json_t *value = json_loadb(token, length, JSON_DECODE_ANY, NULL);
  if (value) {
    const bool looks_marked = json_string_value(value)[0] == '\1';
    json_decref(value);
    return looks_marked;
  }
  char *copy = strndup(token, length);
  for (size_t i = 0; copy && i + 2 < length; i += copy[i] == '\\' ? 2 : 1)
    if (copy[i] == '\\' && copy[i + 1] == 'u' && isxdigit((unsigned char)copy[i + 2]))
      copy[i + 2] = '1';
  value = copy ? json_loadb(copy, length, JSON_DECODE_ANY, NULL) : NULL;
  const bool valid = value != NULL;
  json_decref(value);
  free(copy);
  return valid;
}

static bool is_opaque_number(const char *token, size_t length) {
  if (is_word(token, length, "NaN")) return true;
  const size_t sign = token[0] == '-';
  if (is_word(token + sign, length - sign, "Infinity")) return true;
  if (!isdigit((unsigned char)token[sign])) return false;
  if (length <= SAFE_DIGITS && strspn(token + sign, "0123456789") == length - sign) return false;
  json_error_t problem;
  json_t *value = json_loadb(token, length, JSON_DECODE_ANY, &problem);
  const bool valid = value || (json_error_code(&problem) == json_error_numeric_overflow &&
                               (size_t)problem.position == length);
  json_decref(value);
  return valid;
}

static void hide_tokens(const char *text, FILE *out) {
  for (size_t length; *text; text += length) {
    length = token_length(text);
    const bool opaque = *text == '"' ? is_opaque_string(text, length)
                                     : is_opaque_number(text, length) &&
                                           text[length + strspn(text + length, " \t\r\n")] != ':';
    if (!opaque) {
      fwrite(text, 1, length, out);
      continue;
    }
    fputs(mark, out);
    for (size_t i = 0; i < length; i++) fprintf(out, "%02x", (unsigned char)text[i]);
    fputc('"', out);
  }
}

static void restore_tokens(const char *text, FILE *out) {
  for (size_t length; *text; text += length) {
    length = token_length(text);
    if (strncmp(text, mark, MARK_LENGTH) != 0) {
      fwrite(text, 1, length, out);
      continue;
    }
    for (size_t i = MARK_LENGTH; i + 2 < length; i += 2)
      fputc((int)strtol((char[]){text[i], text[i + 1], 0}, NULL, 16), out);
  }
  fputc('\n', out);
}

/* Frees `text`, and returns what `filter` makes of it. */
static char *filtered(char *text, void (*filter)(const char *, FILE *)) {
  char *result = NULL;
  size_t size;
  FILE *out = text ? open_memstream(&result, &size) : NULL;
  if (out) {
    filter(text, out);
    if (ferror(out) | fclose(out)) {
      free(result);
      result = NULL;
    }
  }
  free(text);
  return result;
}

/* Windows PowerShell saves UTF-16. Returns false if the text is not that. */
static bool from_utf16(const char *text, size_t size, char *out, size_t *length) {
  iconv_t converter = iconv_open("UTF-8", "UTF-16");
  if ((intptr_t)converter == -1) return false;
  size_t left = 2 * size;
  char *in = (char *)text, *next = out;
  const bool converted = iconv(converter, &in, &size, &next, &left) != (size_t)-1;
  iconv_close(converter);
  *length = (size_t)(next - out);
  return converted;
}

static fp8d_status decode(const char *text, size_t size, char **utf8, fp8d_error *error) {
  const bool wide = size >= 2 && (!memcmp(text, "\xFF\xFE", 2) || !memcmp(text, "\xFE\xFF", 2));
  const size_t bom = size >= 3 && !memcmp(text, "\xEF\xBB\xBF", 3) ? 3 : 0;
  char *out = calloc(wide ? 2 * size + 1 : size + 1, 1);
  if (!out) return fp8_fail_memory(error);
  size_t length = size - bom;
  if (!wide) memcpy(out, text + bom, length);
  if ((wide && !from_utf16(text, size, out, &length)) || strlen(out) != length) {
    free(out);
    return fp8_fail(error, FP8D_BAD_FILE, "not JSON text in UTF-8");
  }
  *utf8 = out;
  return FP8D_OK;
}

static fp8d_status check_limits(const char *text, fp8d_error *error) {
  int commas = 0, containers = 0, depth = 0;
  for (; *text; text += token_length(text)) {
    const bool opens = *text == '{' || *text == '[';
    commas += *text == ',';
    containers += opens;
    depth += opens - (*text == '}' || *text == ']');
    if (depth > MODEL_DOCUMENT_DEPTH)
      return fp8_fail(error, FP8D_LIMIT, "it is nested past the limit of %d", MODEL_DOCUMENT_DEPTH);
    if (containers > MODEL_DOCUMENT_CONTAINERS)
      return fp8_fail(error, FP8D_LIMIT, "it is past the limit of %d objects and arrays",
                      MODEL_DOCUMENT_CONTAINERS);
    if (commas >= MODEL_DOCUMENT_VALUES)
      return fp8_fail(error, FP8D_LIMIT, "it is past the limit of %d values",
                      MODEL_DOCUMENT_VALUES);
  }
  return FP8D_OK;
}

fp8d_status model_document_parse(const char *text, size_t size, json_t **root, fp8d_error *error) {
  static const char pointer[] = "version https://git-lfs";
  if (size >= sizeof pointer && !memcmp(text, pointer, sizeof pointer - 1))
    return fp8_fail(error, FP8D_BAD_FILE, "a Git LFS pointer, not the file; run `git lfs pull`");
  char *plain;
  FP8_TRY(decode(text, size, &plain, error));
  const fp8d_status status = check_limits(plain, error);
  if (status != FP8D_OK) {
    free(plain);
    return status;
  }
  plain = filtered(plain, hide_tokens);
  if (!plain) return fp8_fail_memory(error);
  json_error_t problem;
  json_t *value = json_loads(plain, 0, &problem);
  free(plain);
  if (!value)
    return fp8_fail(error, FP8D_BAD_FILE, "not valid JSON at line %d: %s", problem.line,
                    problem.text);
  if (!json_is_object(value)) {
    json_decref(value);
    return fp8_fail(error, FP8D_BAD_FILE, "expected a JSON object");
  }
  *root = value;
  return FP8D_OK;
}

fp8d_status model_document_read(const char *path, json_t **root, fp8d_error *error) {
  char *text;
  size_t size;
  FP8_TRY(model_disk_read(path, MODEL_DOCUMENT_LIMIT, &text, &size, error));
  const fp8d_status status = model_document_parse(text, size, root, error);
  if (status != FP8D_OK) fp8_error_prefix(error, "%s", path);
  free(text);
  return status;
}

char *model_document_print(const json_t *root) {
  return filtered(json_dumps(root, JSON_INDENT(2) | JSON_ENSURE_ASCII), restore_tokens);
}

const char *model_document_text(const json_t *object, const char *key, const char *fallback) {
  const char *text = json_string_value(json_object_get(object, key));
  return text ? text : fallback;
}
