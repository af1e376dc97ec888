#include "server/grpc/tls.h"

#include <openssl/pem.h>
#include <stdlib.h>

/* gRPC asks for news at each handshake, and for each port by itself. */
typedef struct server_tls_port {
  struct server_tls_port *next;
  server_tls *tls;
  unsigned generation;
} server_tls_port;

static X509 *first_certificate(const char *text) {
  BIO *source = BIO_new_mem_buf(text, -1);
  X509 *certificate = source ? PEM_read_bio_X509(source, NULL, NULL, NULL) : NULL;
  BIO_free(source);
  return certificate;
}

/* gRPC would pass over bad files in silence, and go on with the old ones. */
static bool are_valid(const rpc_tls_files *files) {
  X509 *certificate = first_certificate(files->certificate);
  X509 *root = files->roots ? first_certificate(files->roots) : NULL;
  BIO *source = BIO_new_mem_buf(files->key, -1);
  EVP_PKEY *key = source ? PEM_read_bio_PrivateKey(source, NULL, NULL, NULL) : NULL;
  const bool is_valid = certificate && key && X509_check_private_key(certificate, key) == 1 &&
                        (root || !files->roots);
  EVP_PKEY_free(key);
  BIO_free(source);
  X509_free(root);
  X509_free(certificate);
  return is_valid;
}

fp8d_status server_tls_load(server_tls *tls, fp8d_error *error) {
  const server_options *options = tls->options;
  rpc_tls_files files;
  FP8_TRY(rpc_tls_read(&files, options->tls_client_ca, options->tls_cert, options->tls_key, error));
  if (!are_valid(&files)) {
    rpc_tls_free(&files);
    return fp8_fail(error, FP8D_INVALID,
                    "the TLS certificate and key are not valid, or do not belong together");
  }
  pthread_mutex_lock(&tls->lock);
  rpc_tls_free(&tls->files);
  tls->files = files;
  tls->generation++;
  pthread_mutex_unlock(&tls->lock);
  return FP8D_OK;
}

static grpc_ssl_certificate_config_reload_status
fetch(void *context, grpc_ssl_server_certificate_config **config) {
  server_tls_port *port = context;
  server_tls *tls = port->tls;
  pthread_mutex_lock(&tls->lock);
  const bool is_new = port->generation != tls->generation;
  port->generation = tls->generation;
  /* gRPC aborts without roots, even where it asks clients for no certificate. */
  const char *roots = tls->files.roots ? tls->files.roots : tls->files.certificate;
  if (is_new)
    *config = grpc_ssl_server_certificate_config_create(
        roots, &(grpc_ssl_pem_key_cert_pair){tls->files.key, tls->files.certificate}, 1);
  pthread_mutex_unlock(&tls->lock);
  return is_new ? GRPC_SSL_CERTIFICATE_CONFIG_RELOAD_NEW
                : GRPC_SSL_CERTIFICATE_CONFIG_RELOAD_UNCHANGED;
}

grpc_server_credentials *server_tls_credentials(server_tls *tls) {
  server_tls_port *port = malloc(sizeof *port);
  if (!port) return NULL;
  *port = (server_tls_port){tls->ports, tls};
  tls->ports = port;
  /* A certificate is checked but not required here: tokens and health checks need none. */
  return grpc_ssl_server_credentials_create_with_options(
      grpc_ssl_server_credentials_create_options_using_config_fetcher(
          tls->options->tls_client_ca ? GRPC_SSL_REQUEST_CLIENT_CERTIFICATE_AND_VERIFY
                                      : GRPC_SSL_DONT_REQUEST_CLIENT_CERTIFICATE,
          fetch, port));
}

void server_tls_free(server_tls *tls) {
  rpc_tls_free(&tls->files);
  for (server_tls_port *port = tls->ports, *next; port; port = next) {
    next = port->next;
    free(port);
  }
}
