#include "server/grpc/tokens.h"

#include <stdlib.h>
#include <string.h>

#include "proto/grpc/credentials.h"
#include "server/host.h"

enum { MIN_TOKEN = 16, MAX_TOKEN = 1024, MAX_TOKEN_NAME = 128 };

static fp8d_status add_token(json_t *tokens, char *line, fp8d_error *error) {
  static const char BLANKS[] = " \t\r";
  char *rest = NULL;
  static const char BYTE_ORDER_MARK[] = "\xEF\xBB\xBF"; /* also where two files were joined */
  if (strncmp(line, BYTE_ORDER_MARK, strlen(BYTE_ORDER_MARK)) == 0) line += strlen(BYTE_ORDER_MARK);
  const char *name = strtok_r(line, BLANKS, &rest);
  if (!name || *name == '#') return FP8D_OK;
  const char *first_ascii = name;
  while (*first_ascii & 0x80) first_ascii++;
  if (*first_ascii == '#')
    return fp8_fail(
        error, FP8D_BAD_FILE,
        "it looks like a comment, but a character that may be invisible comes before its #");
  const char *secret = strtok_r(NULL, BLANKS, &rest);
  if (!secret || strtok_r(NULL, BLANKS, &rest))
    return fp8_fail(error, FP8D_BAD_FILE, "a line must be NAME TOKEN");
  if (strlen(name) > MAX_TOKEN_NAME || !fp8_is_utf8(name, strlen(name)))
    return fp8_fail(error, FP8D_BAD_FILE, "a name is at most %d bytes of UTF-8", MAX_TOKEN_NAME);
  const size_t length = strlen(secret);
  if (length < MIN_TOKEN || length > MAX_TOKEN || !rpc_is_token(secret))
    return fp8_fail(error, FP8D_BAD_FILE, "a token is %d to %d printable ASCII characters",
                    MIN_TOKEN, MAX_TOKEN);
  if (json_object_get(tokens, secret))
    return fp8_fail(error, FP8D_BAD_FILE, "an earlier line has the same token");
  return json_object_set_new(tokens, secret, json_sprintf("token:%s", name)) == 0
             ? FP8D_OK
             : fp8_fail_memory(error);
}

fp8d_status server_tokens_read(const char *path, json_t **tokens, fp8d_error *error) {
  char *text = NULL;
  FP8_TRY(rpc_read_text(path, &text, error));
  *tokens = json_object();
  fp8d_status status = *tokens ? server_host_check_private(path, error) : fp8_fail_memory(error);
  int line = 0;
  for (char *rest = text; rest && status == FP8D_OK; line++)
    status = add_token(*tokens, strsep(&rest, "\n"), error);
  free(text);
  if (status == FP8D_OK) return FP8D_OK;
  if (line) fp8_error_prefix(error, "%s, line %d", path, line);
  json_decref(*tokens);
  *tokens = NULL;
  return status;
}
