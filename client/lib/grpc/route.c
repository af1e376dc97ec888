#include <netdb.h>
#include <stdio.h>
#include <stdlib.h>
#include <strings.h>

#include "client/lib/grpc/stream.h"
#include "proto/grpc/credentials.h"

static bool is_loopback_number(const char *host) {
  struct addrinfo *found = NULL;
  if (getaddrinfo(host, NULL, &(struct addrinfo){.ai_flags = AI_NUMERICHOST}, &found)) return false;
  const bool loopback = proto_is_loopback(found->ai_addr);
  freeaddrinfo(found);
  return loopback;
}

static fp8d_status set_token(client_route *route, const fp8d_connect_options *options,
                             fp8d_error *error) {
  if (!rpc_is_token(options->token))
    return fp8_fail(error, FP8D_INVALID, "the token holds a blank, or is not printable ASCII");
  if (!options->tls_ca && !route->loopback)
    return fp8_fail(error, FP8D_INVALID,
                    "a token goes to %s only over TLS; name the roots to trust in FP8D_TLS_CA",
                    route->address);
  if (asprintf(&route->authorization, "Bearer %s", options->token) >= 0) return FP8D_OK;
  route->authorization = NULL;
  return fp8_fail_memory(error);
}

static fp8d_status set_credentials(client_route *route, const fp8d_connect_options *options,
                                   fp8d_error *error) {
  if (!options->tls_cert != !options->tls_key || (options->tls_cert && !options->tls_ca))
    return fp8_fail(error, FP8D_INVALID,
                    "a client certificate needs FP8D_TLS_CERT, FP8D_TLS_KEY and FP8D_TLS_CA");
  if (!options->tls_ca) {
    route->credentials = grpc_insecure_credentials_create();
    return FP8D_OK;
  }
  rpc_tls_files files;
  FP8_TRY(rpc_tls_read(&files, options->tls_ca, options->tls_cert, options->tls_key, error));
  grpc_ssl_pem_key_cert_pair pair = {files.key, files.certificate};
  route->credentials =
      grpc_ssl_credentials_create(files.roots, files.key ? &pair : NULL, NULL, NULL);
  rpc_tls_free(&files);
  return FP8D_OK;
}

fp8d_status client_route_open(client_route *route, const char *address,
                              const fp8d_connect_options *options, fp8d_error *error) {
  *route = (client_route){.secure = options->tls_ca != NULL, .timeout_ms = options->timeout_ms};
  proto_endpoint endpoint;
  FP8_TRY(proto_endpoint_parse(address, &endpoint, error));
  proto_endpoint_format(&endpoint, route->address);
  /* No resolver may turn localhost into another host, and the scheme is spelled out so that a host
   * named like one stays a host. */
  const bool localhost = strcasecmp(endpoint.host, "localhost") == 0;
  if (localhost)
    snprintf(route->target, sizeof route->target, "ipv6:[::1]:%d,[::ffff:127.0.0.1]:%d",
             endpoint.port, endpoint.port);
  else
    snprintf(route->target, sizeof route->target, "dns:///%s", route->address);
  route->loopback = localhost || is_loopback_number(endpoint.host);
  if (options->token) FP8_TRY(set_token(route, options, error));
  return set_credentials(route, options, error);
}

void client_route_close(client_route *route) {
  if (route->credentials) grpc_channel_credentials_release(route->credentials);
  free(route->authorization);
}
