/* systemd's notification protocol. Without NOTIFY_SOCKET, none of this does anything. */
#pragma once

#include <pthread.h>
#include <stdbool.h>

void server_supervisor_notify(const char *state);

/* Keeps the timeout of a start or a stop from passing, from `begin` until `end`. */
typedef struct server_extension {
  pthread_t thread;
  pthread_mutex_t lock;
  pthread_cond_t ended;
  bool goes_on;
} server_extension;

void server_extension_begin(server_extension *extension);
void server_extension_end(server_extension *extension);
