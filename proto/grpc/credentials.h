/* Tokens and PEM files, as both ends read them. */
#pragma once

#include "core/error.h"

/* Whether `text` can follow "Bearer " in a header. */
bool rpc_is_token(const char *text);

/* Reads a file of credentials, which may be a pipe. `*text` is to free(). */
fp8d_status rpc_read_text(const char *path, char **text, fp8d_error *error);

typedef struct rpc_tls_files {
  char *roots, *certificate, *key;
} rpc_tls_files;

/* Reads the PEM files whose paths are not NULL. After a failure there is nothing to free. */
fp8d_status rpc_tls_read(rpc_tls_files *files, const char *roots, const char *certificate,
                         const char *key, fp8d_error *error);
void rpc_tls_free(rpc_tls_files *files);
