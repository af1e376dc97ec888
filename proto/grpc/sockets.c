#include "proto/grpc/sockets.h"

#include <fcntl.h>
#include <poll.h>
#include <sys/socket.h>
#include <sys/stat.h>
#include <unistd.h>

/* The number may be closed or someone else's by now, and the answer is right either way. With
 * fstat, ThreadSanitizer would take the question for a use of the other's descriptor. */
rpc_socket rpc_socket_at(int fd) {
  struct stat info;
  if (fstatat(fd, "", &info, AT_EMPTY_PATH) != 0 || !S_ISSOCK(info.st_mode)) return (rpc_socket){0};
  return (rpc_socket){fd, info.st_ino};
}

bool rpc_socket_is_open(rpc_socket known) {
  return known.inode != 0 && rpc_socket_at(known.fd).inode == known.inode;
}

bool rpc_socket_is_connected(rpc_socket known) {
  return poll(&(struct pollfd){known.fd, POLLRDHUP}, 1, 0) <= 0 && rpc_socket_is_open(known);
}

void rpc_socket_break(rpc_socket known) {
  if (!rpc_socket_is_open(known)) return;
  /* A copy cannot turn into another socket between the check and the shutdown. */
  const int copy = fcntl(known.fd, F_DUPFD_CLOEXEC, 0);
  const int fd = copy >= 0 ? copy : known.fd; /* out of descriptors, breaking matters most */
  if (rpc_socket_at(fd).inode == known.inode) shutdown(fd, SHUT_RDWR);
  if (copy >= 0) close(copy);
}
