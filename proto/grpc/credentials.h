/* Tokens and PEM files, as both ends read them. */
#pragma once

#include "core/error.h"

/* Whether `text` can follow "Bearer " in a header. */
bool fp8_grpc_is_token(const char *text);

/* Reads a file of credentials, which may be a pipe. `*text` is to free(). */
fp8d_status fp8_grpc_read_text(const char *path, char **text, fp8d_error *error);

typedef struct fp8_tls_files {
  char *roots, *certificate, *key;
} fp8_tls_files;

/* Reads the PEM files whose paths are not NULL. After a failure there is nothing to free. */
fp8d_status fp8_tls_read(fp8_tls_files *files, const char *roots, const char *certificate,
                         const char *key, fp8d_error *error);
void fp8_tls_free(fp8_tls_files *files);
