#include "server/grpc/socket_owner.h"

#include <linux/inet_diag.h>
#include <linux/netlink.h>
#include <linux/sock_diag.h>
#include <netinet/in.h>
#include <netinet/tcp.h>
#include <string.h>
#include <sys/socket.h>
#include <unistd.h>

typedef union address {
  struct sockaddr_in narrow;
  struct sockaddr_in6 wide; /* the family and port lie at the same place in both */
} address;

static void copy_host(const address *from, uint32_t to[4]) {
  if (from->wide.sin6_family == AF_INET6)
    memcpy(to, &from->wide.sin6_addr, sizeof from->wide.sin6_addr);
  else
    memcpy(to, &from->narrow.sin_addr, sizeof from->narrow.sin_addr);
}

bool server_socket_owner(int fd, uid_t *user) {
  address own = {.wide = {0}}, other = {.wide = {0}};
  if (getsockname(fd, (struct sockaddr *)&own, &(socklen_t){sizeof own}) != 0 ||
      getpeername(fd, (struct sockaddr *)&other, &(socklen_t){sizeof other}) != 0)
    return false;
  struct {
    struct nlmsghdr header;
    struct inet_diag_req_v2 body;
  } question = {{sizeof question, SOCK_DIAG_BY_FAMILY, NLM_F_REQUEST},
                {(uint8_t)own.wide.sin6_family, IPPROTO_TCP, .idiag_states = 1 << TCP_ESTABLISHED,
                 .id = {other.wide.sin6_port, own.wide.sin6_port,
                        .idiag_cookie = {INET_DIAG_NOCOOKIE, INET_DIAG_NOCOOKIE}}}};
  copy_host(&other, question.body.id.idiag_src);
  copy_host(&own, question.body.id.idiag_dst);
  struct {
    struct nlmsghdr header;
    struct inet_diag_msg body;
  } answer = {0};
  const int kernel = socket(AF_NETLINK, SOCK_DGRAM | SOCK_CLOEXEC, NETLINK_SOCK_DIAG);
  if (kernel < 0) return false;
  const bool is_answered = send(kernel, &question, sizeof question, 0) > 0 &&
                           recv(kernel, &answer, sizeof answer, MSG_DONTWAIT) == sizeof answer &&
                           answer.header.nlmsg_type == SOCK_DIAG_BY_FAMILY;
  close(kernel);
  *user = answer.body.idiag_uid;
  /* A socket that its process has closed shows as root's, and a listener may answer in its place.
   */
  return is_answered && answer.body.idiag_state == TCP_ESTABLISHED && answer.body.idiag_inode;
}
