#include "tests/cli/run.h"

#include <stdarg.h>
#include <stdlib.h>

test_process fp8;
static char command[1024];

void fp8_start(const char *format, ...) {
  va_list arguments;
  va_start(arguments, format);
  vsnprintf(command, sizeof command, format, arguments);
  va_end(arguments);
  char words[sizeof command];
  memcpy(words, command, sizeof words);
  const char *argv[32] = {"fp8", strtok(words, " ")};
  for (int i = 1; argv[i] && i < 30; i++) argv[i + 1] = strtok(NULL, " ");
  test_start(&fp8, argv);
}

const char *fp8_succeeds(void) {
  ck_assert_msg(test_finish(&fp8) == 0, "fp8 %s: %d, %.2000s", command, fp8.status, fp8.err);
  return fp8.out;
}

json_t *fp8_parsed(void) {
  static json_t *json;
  json_decref(json);
  json = json_loads(fp8_succeeds(), 0, NULL);
  ck_assert_msg(json, "not JSON: %.2000s", fp8.out);
  return json;
}

void fp8_fails(int status, const char *part) {
  ck_assert_msg(test_finish(&fp8) == status, "fp8 %s: %d, %.2000s", command, fp8.status, fp8.err);
  ASSERT_CONTAINS(fp8.err, part);
  ck_assert_msg(strncmp(fp8.err, "fp8: ", 5) == 0 && strchr(fp8.err, '\n')[1] == 0,
                "not one line: %.2000s", fp8.err);
}

double json_number_at(const json_t *json, const char *path) {
  for (const char *key = path; *key;) {
    const size_t length = strcspn(key, "/");
    json = json_object_getn(json, key, length);
    key += length + (key[length] == '/');
  }
  ck_assert_msg(json_is_number(json), "no number at %s", path);
  return json_number_value(json);
}

void expect_same_files(const char *a, const char *b) {
  size_t a_size;
  size_t b_size;
  char *a_content = test_read_file(a, &a_size);
  char *b_content = test_read_file(b, &b_size);
  ck_assert_msg(a_size == b_size && memcmp(a_content, b_content, a_size) == 0, "%s and %s differ",
                a, b);
  free(a_content);
  free(b_content);
}
