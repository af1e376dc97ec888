#include "server/grpc/access.h"

#include <stdio.h>
#include <stdlib.h>
#include <strings.h>

#include "proto/grpc/credentials.h"

enum { MIN_TOKEN = 16, MAX_TOKEN = 1024, MAX_TOKEN_NAME = 128 };

typedef struct server_token {
  char name[MAX_TOKEN_NAME + 1];
  char secret[MAX_TOKEN + 1]; /* padded with zeros */
} server_token;

/* Takes as long for any token, whichever bytes or entries it matches. */
static const server_token *find_token(const server_access *access, const char *text,
                                      size_t length) {
  char padded[MAX_TOKEN + 1] = {0};
  if (length > MAX_TOKEN) return NULL;
  memcpy(padded, text, length);
  const server_token *found = NULL;
  for (size_t i = 0; i < access->token_count; i++) {
    volatile char difference = 0;
    for (size_t at = 0; at < sizeof padded; at++)
      difference |= padded[at] ^ access->tokens[i].secret[at];
    if (!difference) found = &access->tokens[i];
  }
  return found;
}

static fp8d_status add_token(server_access *access, char *line, fp8d_error *error) {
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
  if (find_token(access, secret, length))
    return fp8_fail(error, FP8D_BAD_FILE, "an earlier line has the same token");
  server_token *tokens = reallocarray(access->tokens, access->token_count + 1, sizeof *tokens);
  if (!tokens) return fp8_fail_memory(error);
  access->tokens = tokens;
  server_token *token = memset(&tokens[access->token_count++], 0, sizeof *token);
  memcpy(token->name, name, strlen(name) + 1);
  memcpy(token->secret, secret, length + 1);
  return FP8D_OK;
}

static fp8d_status read_tokens(server_access *access, const char *path, fp8d_error *error) {
  char *text = NULL;
  FP8_TRY(rpc_read_text(path, &text, error));
  fp8d_status status = FP8D_OK;
  int line = 0;
  for (char *rest = text; rest && status == FP8D_OK; line++)
    status = add_token(access, strsep(&rest, "\n"), error);
  free(text);
  if (status != FP8D_OK) fp8_error_prefix(error, "%s, line %d", path, line);
  if (status == FP8D_OK && !access->token_count)
    return fp8_fail(error, FP8D_BAD_FILE, "%s holds no tokens", path);
  return status;
}

static fp8d_status make_tls(const server_options *options, grpc_server_credentials **credentials,
                            fp8d_error *error) {
  rpc_tls_files files;
  FP8_TRY(rpc_tls_read(&files, options->tls_client_ca, options->tls_cert, options->tls_key, error));
  /* A certificate is checked but not required here: tokens and health checks need none. */
  *credentials = grpc_ssl_server_credentials_create_ex(
      files.roots, &(grpc_ssl_pem_key_cert_pair){files.key, files.certificate}, 1,
      files.roots ? GRPC_SSL_REQUEST_CLIENT_CERTIFICATE_AND_VERIFY
                  : GRPC_SSL_DONT_REQUEST_CLIENT_CERTIFICATE,
      NULL);
  rpc_tls_free(&files);
  return FP8D_OK;
}

fp8d_status server_access_open(server_access *access, const server_options *options,
                               grpc_server_credentials **credentials, fp8d_error *error) {
  access->tls = options->tls_cert || options->tls_key || options->tls_client_ca;
  access->client_certificates = options->tls_client_ca != NULL;
  if (access->tls && !(options->tls_cert && options->tls_key))
    return fp8_fail(error, FP8D_INVALID, "TLS needs both --tls-cert and --tls-key");
  if (options->token_file) FP8_TRY(read_tokens(access, options->token_file, error));
  if (access->tls) return make_tls(options, credentials, error);
  *credentials = grpc_insecure_server_credentials_create();
  return FP8D_OK;
}

void server_access_close(server_access *access) { free(access->tokens); }

static const grpc_auth_property *property(const grpc_auth_context *context, const char *name) {
  grpc_auth_property_iterator found = grpc_auth_context_find_properties_by_name(context, name);
  const grpc_auth_property *first = grpc_auth_property_iterator_next(&found);
  /* gRPC gives an empty common name for a subject that has none. */
  return first && first->value_length ? first : NULL;
}

/* A subject without a common name is often the same for a whole organization. */
static const grpc_auth_property *certificate_name(const grpc_auth_context *context) {
  const grpc_auth_property *name = property(context, GRPC_PEER_SPIFFE_ID_PROPERTY_NAME);
  if (name) return name;
  const bool has_common_name = property(context, GRPC_X509_CN_PROPERTY_NAME) != NULL;
  return property(context,
                  has_common_name ? GRPC_X509_SUBJECT_PROPERTY_NAME : GRPC_X509_SAN_PROPERTY_NAME);
}

static fp8d_status by_certificate(const grpc_auth_property *name, char *tenant, fp8d_error *error) {
  if (strlen(name->value) != name->value_length || !fp8_is_utf8(name->value, name->value_length) ||
      snprintf(tenant, SERVER_TENANT_BYTES, "cert:%s", name->value) >= SERVER_TENANT_BYTES)
    return fp8_fail(error, FP8D_DENIED, "the certificate's name is too long, or is not text");
  return FP8D_OK;
}

static fp8d_status by_token(const server_access *access, const grpc_slice *header, char *tenant,
                            fp8d_error *error) {
  static const char SCHEME[] = "Bearer ";
  const size_t skipped = sizeof SCHEME - 1;
  const char *text = (const char *)GRPC_SLICE_START_PTR(*header);
  const size_t length = GRPC_SLICE_LENGTH(*header);
  const server_token *token = NULL;
  if (length > skipped && strncasecmp(text, SCHEME, skipped) == 0)
    token = find_token(access, text + skipped, length - skipped);
  if (!token) return fp8_fail(error, FP8D_DENIED, "the daemon does not know this token");
  snprintf(tenant, SERVER_TENANT_BYTES, "token:%s", token->name);
  return FP8D_OK;
}

static fp8d_status identify(const server_access *access, const grpc_auth_context *context,
                            const grpc_metadata_array *metadata, char *tenant, fp8d_error *error) {
  const grpc_auth_property *type = property(context, GRPC_TRANSPORT_SECURITY_TYPE_PROPERTY_NAME);
  if (access->tls && !(type && strcmp(type->value, GRPC_SSL_TRANSPORT_SECURITY_TYPE) == 0))
    return fp8_fail(error, FP8D_DENIED, "this port answers only health checks");
  const grpc_slice *header = rpc_find(metadata, "authorization");
  if (header && access->token_count) return by_token(access, header, tenant, error);
  const grpc_auth_property *name = access->client_certificates ? certificate_name(context) : NULL;
  if (name) return by_certificate(name, tenant, error);
  if (server_access_identifies(access))
    return fp8_fail(error, FP8D_DENIED, "the daemon needs %s",
                    !access->token_count          ? "a client certificate with a name"
                    : access->client_certificates ? "a bearer token or a client certificate"
                                                  : "a bearer token");
  snprintf(tenant, SERVER_TENANT_BYTES, "anonymous");
  return FP8D_OK;
}

fp8d_status server_access_identify(const server_access *access, grpc_call *call,
                                   const grpc_metadata_array *metadata,
                                   char tenant[SERVER_TENANT_BYTES], fp8d_error *error) {
  grpc_auth_context *context = grpc_call_auth_context(call);
  const fp8d_status status = identify(access, context, metadata, tenant, error);
  grpc_auth_context_release(context);
  return status;
}
