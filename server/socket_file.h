/* The local socket's file: who may use it, and the lock that keeps a second daemon off it. */
#pragma once

#include <sys/un.h>

#include "core/error.h"

typedef struct server_socket_file {
  struct sockaddr_un address;
  char lock_path[sizeof(struct sockaddr_un) + sizeof ".lock"];
  int lock;
  int fd; /* listening and non-blocking; -1 once it is withdrawn */
} server_socket_file;

/* Listens on `path`, or the default socket for NULL. `group` is a name, a number or NULL. */
fp8d_status server_socket_file_open(server_socket_file *file, const char *path, const char *group,
                                    fp8d_error *error);
/* Stops listening and removes the socket, but keeps the lock. */
void server_socket_file_withdraw(server_socket_file *file);
void server_socket_file_close(server_socket_file *file);
