/* Prometheus metrics at /metrics and health at /healthz, served from a thread of their own. */
#pragma once

#include "proto/address.h"
#include "server/service.h"

#define SERVER_METRICS_CONNECTIONS 64

typedef struct server_metrics {
  struct MHD_Daemon *http;
  char address[PROTO_ADDRESS_BYTES];           /* "HOST:PORT", with the port that was bound */
  int connections[SERVER_METRICS_CONNECTIONS]; /* the oldest first; the HTTP thread's */
  size_t count;
} server_metrics;

fp8d_status server_metrics_start(server_metrics *metrics, server_service *service,
                                 const char *address, fp8d_error *error);
void server_metrics_stop(server_metrics *metrics);

/* Writes the text exposition format. No label holds a user's text. */
void server_metrics_write(server_service *service, FILE *to);
