#pragma once

#include <stdbool.h>
#include <sys/types.h>

/* What SO_PEERCRED is to a unix socket, for a TCP connection within this machine: the user who made
 * its other end. False if that end is elsewhere or closed, or the kernel does not say. */
bool server_socket_owner(int fd, uid_t *user);
