#include "proto/grpc/credentials.h"

#include <errno.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

enum { MAX_FILE = 4 << 20 };

bool rpc_is_token(const char *text) {
  while (*text > ' ' && *text <= '~') text++;
  return !*text;
}

static fp8d_status read_all(const char *path, char *text, fp8d_error *error) {
  FILE *file = fopen(path, "re");
  const size_t size = file ? fread(text, 1, MAX_FILE + 1, file) : 0;
  const int failure = !file || ferror(file) ? errno : 0;
  if (file) fclose(file);
  if (failure) return fp8_fail(error, FP8D_IO, "cannot read %s: %s", path, strerror(failure));
  if (size > MAX_FILE) return fp8_fail(error, FP8D_LIMIT, "%s is past the limit of 4 MiB", path);
  if (memchr(text, 0, size))
    return fp8_fail(error, FP8D_BAD_FILE, "%s is not a text file in UTF-8; it may be UTF-16", path);
  text[size] = '\0';
  return FP8D_OK;
}

fp8d_status rpc_read_text(const char *path, char **text, fp8d_error *error) {
  char *buffer = malloc(MAX_FILE + 1);
  if (!buffer) return fp8_fail_memory(error);
  const fp8d_status status = read_all(path, buffer, error);
  *text = status == FP8D_OK ? strdup(buffer) : NULL;
  free(buffer);
  return status == FP8D_OK && !*text ? fp8_fail_memory(error) : status;
}

static fp8d_status read_pem(const char *path, const char *label, char **text, fp8d_error *error) {
  if (!path) return FP8D_OK;
  FP8_TRY(rpc_read_text(path, text, error));
  if (!strstr(*text, label))
    return fp8_fail(error, FP8D_BAD_FILE, "%s holds no PEM block '%s'", path, label);
  /* OpenSSL would ask for the passphrase on the terminal. */
  if (strstr(*text, "ENCRYPTED PRIVATE KEY") || strstr(*text, ",ENCRYPTED"))
    return fp8_fail(error, FP8D_BAD_FILE, "%s is encrypted; give a key with no passphrase", path);
  return FP8D_OK;
}

fp8d_status rpc_tls_read(rpc_tls_files *files, const char *roots, const char *certificate,
                         const char *key, fp8d_error *error) {
  *files = (rpc_tls_files){0};
  fp8d_status status = read_pem(roots, "CERTIFICATE", &files->roots, error);
  if (status == FP8D_OK) status = read_pem(certificate, "CERTIFICATE", &files->certificate, error);
  if (status == FP8D_OK) status = read_pem(key, "PRIVATE KEY", &files->key, error);
  if (status != FP8D_OK) rpc_tls_free(files);
  return status;
}

void rpc_tls_free(rpc_tls_files *files) {
  free(files->roots);
  free(files->certificate);
  free(files->key);
  *files = (rpc_tls_files){0};
}
