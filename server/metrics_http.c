#include <errno.h>
#include <microhttpd.h>
#include <netdb.h>
#include <stdlib.h>
#include <unistd.h>

#include "server/metrics.h"

/* Those that have been broken off count until the server has noticed. */
enum { MAX_CONNECTIONS = 2 * SERVER_METRICS_CONNECTIONS, IDLE_SECONDS = 10, BACKLOG = 1024 };

static unsigned write_page(server_service *service, const char *method, const char *path,
                           FILE *to) {
  if (strcmp(method, "GET") != 0 && strcmp(method, "HEAD") != 0) {
    fputs("only GET and HEAD are served\n", to);
    return MHD_HTTP_METHOD_NOT_ALLOWED;
  }
  if (!strcmp(path, "/metrics")) {
    server_metrics_write(service, to);
    return MHD_HTTP_OK;
  }
  if (!strcmp(path, "/healthz")) {
    const bool serving = server_service_is_serving(service);
    fputs(serving ? "SERVING\n" : "NOT_SERVING\n", to);
    return serving ? MHD_HTTP_OK : MHD_HTTP_SERVICE_UNAVAILABLE;
  }
  fputs("there are /metrics and /healthz\n", to);
  return MHD_HTTP_NOT_FOUND;
}

static enum MHD_Result answer(void *service, struct MHD_Connection *connection, const char *path,
                              const char *method, const char *version, const char *upload,
                              size_t *upload_size, void **state) {
  (void)version, (void)upload, (void)upload_size, (void)state;
  char *body = NULL;
  size_t size = 0;
  FILE *to = open_memstream(&body, &size);
  if (!to) return MHD_NO;
  const unsigned code = write_page(service, method, path, to);
  struct MHD_Response *response =
      fclose(to) == 0 ? MHD_create_response_from_buffer(size, body, MHD_RESPMEM_MUST_COPY) : NULL;
  free(body);
  if (!response) return MHD_NO;
  MHD_add_response_header(response, "Content-Type", "text/plain; version=0.0.4; charset=utf-8");
  const enum MHD_Result result = MHD_queue_response(connection, code, response);
  MHD_destroy_response(response);
  return result;
}

/* A new connection takes the place of the oldest, so that idle ones cannot keep a probe out. */
static void follow(void *context, struct MHD_Connection *connection, void **unused,
                   enum MHD_ConnectionNotificationCode event) {
  (void)unused;
  server_metrics *metrics = context;
  const int fd = MHD_get_connection_info(connection, MHD_CONNECTION_INFO_CONNECTION_FD)->connect_fd;
  const bool starts = event == MHD_CONNECTION_NOTIFY_STARTED;
  const bool is_full = metrics->count == SERVER_METRICS_CONNECTIONS;
  const int leaving = !starts ? fd : is_full ? metrics->connections[0] : -1;
  if (starts && is_full) shutdown(leaving, SHUT_RDWR);
  size_t kept = 0;
  for (size_t i = 0; i < metrics->count; i++)
    if (metrics->connections[i] != leaving) metrics->connections[kept++] = metrics->connections[i];
  if (starts) metrics->connections[kept++] = fd;
  metrics->count = kept;
}

static fp8d_status resolve(const char *address, proto_endpoint *endpoint, struct addrinfo **found,
                           fp8d_error *error) {
  if (proto_endpoint_parse(address, endpoint, error) != FP8D_OK) {
    fp8_error_prefix(error, "--metrics");
    return FP8D_INVALID;
  }
  char port[8];
  snprintf(port, sizeof port, "%d", endpoint->port);
  const struct addrinfo hints = {.ai_socktype = SOCK_STREAM, .ai_flags = AI_NUMERICSERV};
  const int failure = getaddrinfo(endpoint->host, port, &hints, found);
  if (!failure) return FP8D_OK;
  return fp8_fail(error, FP8D_UNAVAILABLE, "--metrics %s: %s", address, gai_strerror(failure));
}

/* Returns the socket, or -1 with errno set. */
static int listen_on(const struct addrinfo *where, int *port) {
  const int fd = socket(where->ai_family, SOCK_STREAM | SOCK_CLOEXEC | SOCK_NONBLOCK, 0);
  if (fd < 0) return -1;
  const int on = 1;
  struct sockaddr_in6 bound = {0}; /* an IPv4 address has its port in the same place */
  socklen_t size = sizeof bound;
  if (setsockopt(fd, SOL_SOCKET, SO_REUSEADDR, &on, sizeof on) == 0 &&
      bind(fd, where->ai_addr, where->ai_addrlen) == 0 && listen(fd, BACKLOG) == 0 &&
      getsockname(fd, (struct sockaddr *)&bound, &size) == 0) {
    *port = ntohs(bound.sin6_port);
    return fd;
  }
  const int cause = errno;
  close(fd);
  errno = cause;
  return -1;
}

fp8d_status server_metrics_start(server_metrics *metrics, server_service *service,
                                 const char *address, fp8d_error *error) {
  struct addrinfo *found;
  proto_endpoint endpoint;
  FP8_TRY(resolve(address, &endpoint, &found, error));
  const int fd = listen_on(found, &endpoint.port);
  const int cause = errno;
  freeaddrinfo(found);
  if (fd < 0) return fp8_fail(error, FP8D_IO, "--metrics %s: %s", address, strerror(cause));
  proto_endpoint_format(&endpoint, metrics->address);
  metrics->http = MHD_start_daemon(MHD_USE_AUTO_INTERNAL_THREAD | MHD_USE_ITC, 0, NULL, NULL,
                                   answer, service, MHD_OPTION_LISTEN_SOCKET, fd,
                                   MHD_OPTION_CONNECTION_LIMIT, (unsigned)MAX_CONNECTIONS,
                                   MHD_OPTION_CONNECTION_TIMEOUT, (unsigned)IDLE_SECONDS,
                                   MHD_OPTION_NOTIFY_CONNECTION, follow, metrics, MHD_OPTION_END);
  if (metrics->http) return FP8D_OK;
  return fp8_fail(error, FP8D_IO, "--metrics %s: the HTTP server did not start", address);
}

void server_metrics_stop(server_metrics *metrics) {
  if (metrics->http) MHD_stop_daemon(metrics->http);
}
