/* Prometheus metrics at /metrics and health at /healthz, served from a thread of their own. */
#pragma once

#include "proto/address.h"
#include "server/service.h"

typedef struct fp8_metrics {
  struct MHD_Daemon *http;
  char address[FP8_ADDRESS_BYTES]; /* "HOST:PORT", with the port that was bound */
} fp8_metrics;

fp8d_status fp8_metrics_start(fp8_metrics *metrics, fp8_service *service, const char *address,
                              fp8d_error *error);
void fp8_metrics_stop(fp8_metrics *metrics);

/* Writes the text exposition format. No label holds a user's text. */
void fp8_metrics_write(fp8_service *service, FILE *to);
