/* channelz describes channels, their subchannels and their sockets in JSON. It gives a socket's two
 * addresses but not its descriptor, so that is looked for among those of the process. */
#include "proto/grpc/channelz.h"

#include <dirent.h>
#include <grpc/grpc.h>
#include <grpc/support/alloc.h>
#include <jansson.h>
#include <netinet/in.h>
#include <stdlib.h>
#include <string.h>

/* jansson's getters pass NULL on, so a missing step shows only at the end of a path. */
static json_t *at(const json_t *object, const char *key, const char *inner_key) {
  return json_object_get(json_object_get(object, key), inner_key);
}

/* Older versions of gRPC spell some keys as the .proto file does. */
static json_t *field(const json_t *object, const char *key, const char *older_key) {
  json_t *found = json_object_get(object, key);
  return found ? found : json_object_get(object, older_key);
}

static json_t *parse_and_free(char *text) {
  json_t *parsed = text ? json_loads(text, 0, NULL) : NULL;
  gpr_free(text);
  return parsed;
}

/* Ids, which start at 1, are in strings. So are ports, in some versions of gRPC. */
static intptr_t number_in(const json_t *value) {
  return json_is_string(value) ? strtol(json_string_value(value), NULL, 10)
                               : json_integer_value(value);
}

/* Returns the channel's description, to json_decref. They come in pages, by rising id. */
static json_t *find_channel(const char *target) {
  json_t *found = NULL;
  for (intptr_t first = 0, last = 1; !found && last; first = last + 1) {
    json_t *page = parse_and_free(grpc_channelz_get_top_channels(first));
    json_t *channel;
    size_t i;
    last = 0;
    json_array_foreach(json_object_get(page, "channel"), i, channel) {
      const char *its_target = json_string_value(at(channel, "data", "target"));
      if (!found && its_target && strcmp(its_target, target) == 0) found = json_incref(channel);
      last = number_in(at(channel, "ref", "channelId"));
    }
    json_decref(page);
  }
  return found;
}

/* A channel has a subchannel for each address that it tried, and one of them has the socket. */
static intptr_t find_socket_id(const json_t *channel) {
  const json_t *subchannels = json_object_get(channel, "subchannelRef");
  intptr_t socket_id = 0;
  for (size_t i = 0; i < json_array_size(subchannels) && !socket_id; i++) {
    const intptr_t id = number_in(json_object_get(json_array_get(subchannels, i), "subchannelId"));
    json_t *answer = parse_and_free(grpc_channelz_get_subchannel(id));
    const json_t *first_socket = json_array_get(at(answer, "subchannel", "socketRef"), 0);
    socket_id = number_in(json_object_get(first_socket, "socketId"));
    json_decref(answer);
  }
  return socket_id;
}

/* Returns the number of bytes. */
static size_t from_base64(const char *text, uint8_t *bytes, size_t capacity) {
  static const char DIGITS[] = "ABCDEFGHIJKLMNOPQRSTUVWXYZabcdefghijklmnopqrstuvwxyz0123456789+/";
  size_t size = 0;
  uint32_t bits = 0;
  for (int held = 0; *text && strchr(DIGITS, *text) && size < capacity; text++) {
    bits = bits << 6 | (uint32_t)(strchr(DIGITS, *text) - DIGITS);
    held += 6;
    if (held < 8) continue;
    held -= 8;
    bytes[size++] = (uint8_t)(bits >> held);
  }
  return size;
}

typedef union ip_address {
  struct sockaddr any;
  struct sockaddr_in v4;
  struct sockaddr_in6 v6;
} ip_address;

/* gRPC reaches IPv4 through IPv6 sockets where it can, and then reports the last four bytes. */
static bool is_address(const ip_address *address, const json_t *described) {
  const json_t *tcp = field(described, "tcpipAddress", "tcpip_address");
  const char *host = json_string_value(field(tcp, "ipAddress", "ip_address"));
  const intptr_t port = number_in(json_object_get(tcp, "port"));
  uint8_t bytes[sizeof address->v6.sin6_addr];
  const size_t size = from_base64(host ? host : "", bytes, sizeof bytes);
  if (address->any.sa_family == AF_INET)
    return ntohs(address->v4.sin_port) == port && size == 4 &&
           memcmp(&address->v4.sin_addr, bytes, size) == 0;
  return address->any.sa_family == AF_INET6 && ntohs(address->v6.sin6_port) == port && size > 0 &&
         memcmp(address->v6.sin6_addr.s6_addr + sizeof bytes - size, bytes, size) == 0;
}

static bool has_addresses(int fd, const json_t *described) {
  ip_address local = {0}, remote = {0};
  return getsockname(fd, &local.any, &(socklen_t){sizeof local}) == 0 &&
         getpeername(fd, &remote.any, &(socklen_t){sizeof remote}) == 0 &&
         is_address(&local, json_object_get(described, "local")) &&
         is_address(&remote, json_object_get(described, "remote"));
}

static rpc_socket find_descriptor(const json_t *described) {
  rpc_socket found = {0};
  DIR *folder = opendir("/proc/self/fd");
  if (!folder) return found;
  for (const struct dirent *entry; !found.inode && (entry = readdir(folder));) {
    const rpc_socket candidate = rpc_socket_at((int)strtol(entry->d_name, NULL, 10));
    if (candidate.inode && has_addresses(candidate.fd, described)) found = candidate;
  }
  closedir(folder);
  return found;
}

rpc_socket rpc_channel_socket(const char *target) {
  json_t *channel = find_channel(target);
  json_t *answer = parse_and_free(grpc_channelz_get_socket(find_socket_id(channel)));
  const rpc_socket found = find_descriptor(json_object_get(answer, "socket"));
  json_decref(answer);
  json_decref(channel);
  return found;
}
