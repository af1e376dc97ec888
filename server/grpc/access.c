#include "server/grpc/access.h"

#include <stdio.h>
#include <stdlib.h>
#include <strings.h>
#include <sys/stat.h>
#include <unistd.h>

#include "server/grpc/tokens.h"
#include "server/host.h"
#include "server/log.h"

static fp8d_status load_tokens(server_access *access, fp8d_error *error) {
  json_t *tokens = NULL;
  FP8_TRY(server_tokens_read(access->options->token_file, &tokens, error));
  pthread_mutex_lock(&access->lock);
  json_t *old = access->tokens;
  access->tokens = tokens;
  access->generation++;
  pthread_mutex_unlock(&access->lock);
  json_decref(old);
  return FP8D_OK;
}

fp8d_status server_access_open(server_access *access, const server_options *options,
                               fp8d_error *error) {
  *access =
      (server_access){options, {options, PTHREAD_MUTEX_INITIALIZER}, PTHREAD_MUTEX_INITIALIZER};
  const bool has_tls = options->tls_cert || options->tls_key || options->tls_client_ca;
  if (has_tls && !(options->tls_cert && options->tls_key))
    return fp8_fail(error, FP8D_INVALID, "TLS needs both --tls-cert and --tls-key");
  if (options->token_file) FP8_TRY(load_tokens(access, error));
  if (options->token_file && !json_object_size(access->tokens))
    return fp8_fail(error, FP8D_BAD_FILE, "%s holds no tokens", options->token_file);
  return has_tls ? server_tls_load(&access->tls, error) : FP8D_OK;
}

/* A pipe would give nothing the second time, or block. */
static fp8d_status check_rereadable(const char *path, fp8d_error *error) {
  struct stat about;
  if (!path || stat(path, &about) != 0 || S_ISREG(about.st_mode)) return FP8D_OK;
  return fp8_fail(error, FP8D_IO, "%s is no regular file, and cannot be read again", path);
}

static fp8d_status reload_tokens(server_access *access, fp8d_error *error) {
  FP8_TRY(check_rereadable(access->options->token_file, error));
  return load_tokens(access, error);
}

static fp8d_status reload_certificates(server_access *access, fp8d_error *error) {
  FP8_TRY(check_rereadable(access->options->tls_cert, error));
  FP8_TRY(check_rereadable(access->options->tls_key, error));
  FP8_TRY(check_rereadable(access->options->tls_client_ca, error));
  return server_tls_load(&access->tls, error);
}

static void log_reload(const char *what, fp8d_status status, const fp8d_error *error) {
  if (status)
    SERVER_LOG(ERROR, "reload_failed", "what", what, "reason", error->message);
  else
    SERVER_LOG(INFO, "reloaded", "what", what);
}

void server_access_reload(server_access *access) {
  fp8d_error error;
  if (access->options->token_file) log_reload("tokens", reload_tokens(access, &error), &error);
  if (access->options->tls_cert)
    log_reload("certificates", reload_certificates(access, &error), &error);
}

void server_access_close(server_access *access) {
  json_decref(access->tokens);
  server_tls_free(&access->tls);
}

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

/* Writes the token's tenant. Returns false if it has none. */
static bool look_up(server_access *access, const char *token, char *tenant, unsigned *generation) {
  pthread_mutex_lock(&access->lock);
  const char *found = json_string_value(json_object_get(access->tokens, token));
  if (found) snprintf(tenant, SERVER_TENANT_BYTES, "%s", found);
  *generation = access->generation;
  pthread_mutex_unlock(&access->lock);
  return found != NULL;
}

static fp8d_status by_token(server_access *access, const grpc_slice *header,
                            server_identity *identity, fp8d_error *error) {
  static const char SCHEME[] = "Bearer ";
  const size_t skipped = sizeof SCHEME - 1;
  const char *text = (const char *)GRPC_SLICE_START_PTR(*header);
  const size_t length = GRPC_SLICE_LENGTH(*header);
  if (length > skipped && strncasecmp(text, SCHEME, skipped) == 0) {
    identity->token = strndup(text + skipped, length - skipped);
    if (!identity->token) return fp8_fail_memory(error);
    if (strlen(identity->token) == length - skipped &&
        look_up(access, identity->token, identity->tenant, &identity->generation))
      return FP8D_OK;
  }
  return fp8_fail(error, FP8D_DENIED, "the daemon does not know this token");
}

bool server_access_has_revoked(server_access *access, server_identity *identity) {
  if (!identity->token || identity->generation == access->generation) return false;
  char tenant[SERVER_TENANT_BYTES];
  return !look_up(access, identity->token, tenant, &identity->generation) ||
         strcmp(tenant, identity->tenant) != 0;
}

/* A listener that asks for no identity is on loopback, and has the local socket's rule. */
static fp8d_status by_user(const server_options *options, server_peer_address peer, char *tenant,
                           fp8d_error *error) {
  uid_t user = 0;
  if (!options->insecure && !server_peers_user(peer, &user))
    return fp8_fail(error, FP8D_DENIED,
                    "the daemon cannot tell which user calls: it needs --token-file or --insecure");
  if (user == 0 || user == geteuid())
    snprintf(tenant, SERVER_TENANT_BYTES, "anonymous");
  else if (options->socket_group && server_host_is_member(user, options->socket_group))
    snprintf(tenant, SERVER_TENANT_BYTES, "uid:%u", user);
  else
    return fp8_fail(
        error, FP8D_DENIED,
        "without --token-file, the daemon serves only its owner and --socket-group, not user %u",
        user);
  return FP8D_OK;
}

static fp8d_status identify(server_access *access, const grpc_auth_context *context,
                            server_peer_address peer, const grpc_metadata_array *metadata,
                            server_identity *identity, fp8d_error *error) {
  const server_options *options = access->options;
  const grpc_auth_property *type = property(context, GRPC_TRANSPORT_SECURITY_TYPE_PROPERTY_NAME);
  if (options->tls_cert && !(type && strcmp(type->value, GRPC_SSL_TRANSPORT_SECURITY_TYPE) == 0))
    return fp8_fail(error, FP8D_DENIED, "this port answers only health checks");
  const grpc_slice *header = rpc_find(metadata, "authorization");
  if (header && options->token_file) return by_token(access, header, identity, error);
  const grpc_auth_property *name = options->tls_client_ca ? certificate_name(context) : NULL;
  if (name) return by_certificate(name, identity->tenant, error);
  if (!server_access_identifies(access)) return by_user(options, peer, identity->tenant, error);
  return fp8_fail(error, FP8D_DENIED, "the daemon needs %s",
                  !options->token_file     ? "a client certificate with a name"
                  : options->tls_client_ca ? "a bearer token or a client certificate"
                                           : "a bearer token");
}

fp8d_status server_access_identify(server_access *access, grpc_call *call, server_peer_address peer,
                                   const grpc_metadata_array *metadata, server_identity *identity,
                                   fp8d_error *error) {
  grpc_auth_context *context = grpc_call_auth_context(call);
  const fp8d_status status = identify(access, context, peer, metadata, identity, error);
  grpc_auth_context_release(context);
  return status;
}
