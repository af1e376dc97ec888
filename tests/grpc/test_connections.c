/* The limits and timeouts of a connection, met by a client that writes HTTP/2 itself. */
#include <poll.h>
#include <stdlib.h>
#include <unistd.h>

#include "common.h"

#define LINK "/fp8d.v1.Fp8/Link"
#define WATCH "/grpc.health.v1.Health/Watch"
#define REFLECTION "/grpc.reflection.v1.ServerReflection/ServerReflectionInfo"

enum { DATA, HEADERS, RST_STREAM = 3, SETTINGS, PING = 6, GOAWAY, CLOSED = -1 };
enum { ACK = 1, END_STREAM = 1, END_HEADERS = 4 };
enum { FRAME_HEADER = 9, STREAM_CAP = 128 };

typedef struct frame {
  int type, flags, stream;
  size_t size;
  uint8_t bytes[1024];
} frame;

/* A failure to send shows as CLOSED at the next read. */
static void send_frame(int fd, int type, int flags, int stream, const void *bytes, size_t size) {
  uint8_t whole[FRAME_HEADER + UINT8_MAX] = {0, 0, size, type, flags, 0, 0, stream >> 8, stream};
  memcpy(whole + FRAME_HEADER, bytes, size);
  send(fd, whole, FRAME_HEADER + size, MSG_NOSIGNAL);
}

static bool read_exactly(int fd, void *to, size_t size) {
  if (!size) return true;
  ck_assert_msg(poll(&(struct pollfd){fd, POLLIN}, 1, TEST_PATIENCE_MS) == 1, "nothing came");
  return recv(fd, to, size, MSG_WAITALL) == (ssize_t)size;
}

static frame read_frame(int fd) {
  uint8_t header[FRAME_HEADER];
  if (!read_exactly(fd, header, sizeof header)) return (frame){CLOSED};
  frame next = {header[3], header[4], header[7] << 8 | header[8], header[1] << 8 | header[2]};
  ck_assert(header[0] == 0 && next.size <= sizeof next.bytes);
  return read_exactly(fd, next.bytes, next.size) ? next : (frame){CLOSED};
}

static frame await_frame(int fd, int type) {
  for (;;) {
    const frame next = read_frame(fd);
    if (next.type == type) return next;
    ck_assert_msg(next.type != CLOSED, "closed before a frame of type %d", type);
  }
}

static int open_connection(void) {
  static const char PREFACE[] = "PRI * HTTP/2.0\r\n\r\nSM\r\n\r\n";
  const int fd = test_connect_tcp(served.grpc);
  send(fd, PREFACE, strlen(PREFACE), MSG_NOSIGNAL);
  send_frame(fd, SETTINGS, 0, 0, "", 0);
  await_frame(fd, SETTINGS);
  send_frame(fd, SETTINGS, ACK, 0, "", 0);
  return fd;
}

/* Returns the stream of the connection's call with that number. Its headers are plain literals. */
static int start_call(int fd, int number, const char *path) {
  const char *const fields[][2] = {{":method", "POST"}, {":scheme", "http"},
                                   {":path", path},     {":authority", "test"},
                                   {"te", "trailers"},  {"content-type", "application/grpc"}};
  char block[UINT8_MAX];
  size_t size = 0;
  for (size_t i = 0; i < sizeof fields / sizeof *fields; i++)
    size += (size_t)snprintf(block + size, sizeof block - size, "%c%c%s%c%s", 0,
                             (int)strlen(fields[i][0]), fields[i][0], (int)strlen(fields[i][1]),
                             fields[i][1]);
  send_frame(fd, HEADERS, END_HEADERS, 2 * number + 1, block, size);
  return 2 * number + 1;
}

static void serve_hastily(const char *times) {
  char program[4200];
  snprintf(program, sizeof program, "%s../tests/fp8d_hasty", test_program(""));
  setenv("HASTEN", times, 1);
  test_daemon_start(
      &served, program,
      (const char *const[]){"--listen", "127.0.0.1:0", "--metrics", "127.0.0.1:0", NULL});
}

START_TEST(a_connection_without_calls_is_closed) {
  serve_hastily("idle");
  ASSERT_CONTAINS(served.process.out, "grpc.max_connection_idle_ms=60000\n");
  const int level = test_daemon_descriptors(&served);
  const int fd = open_connection();
  bool sent_away = false;
  for (frame next; (next = read_frame(fd)).type != CLOSED;) {
    if (next.type == PING) send_frame(fd, PING, ACK, 0, next.bytes, next.size);
    sent_away |= next.type == GOAWAY;
  }
  ck_assert(sent_away);
  test_daemon_await_descriptors(&served, level);
  close(fd);
  test_daemon_stop(&served);
}
END_TEST

START_TEST(a_peer_that_answers_no_ping_loses_its_link) {
  serve_hastily("keepalive");
  ASSERT_CONTAINS(served.process.out, "grpc.keepalive_time_ms=60000\n");
  ASSERT_CONTAINS(served.process.out, "grpc.keepalive_timeout_ms=20000\n");
  /* On a slow machine the daemon may give up before it has accepted the call. */
  for (bool accepted = false; !accepted;) {
    const int fd = open_connection();
    start_call(fd, 0, LINK);
    for (frame next; (next = read_frame(fd)).type != CLOSED;)
      accepted |= next.type == HEADERS && !(next.flags & END_STREAM);
    test_daemon_await_metric(&served, CONNECTIONS, 0);
    close(fd);
  }
  test_daemon_stop(&served);
}
END_TEST

START_TEST(a_peer_that_never_shakes_hands_is_dropped) {
  SERVE("--max-stall-ms", "100");
  const int fd = test_connect_tcp(served.grpc);
  ck_assert_int_eq(poll(&(struct pollfd){fd, POLLRDHUP}, 1, TEST_PATIENCE_MS / 2), 1);
  close(fd);
  test_daemon_stop(&served);
}
END_TEST

START_TEST(calls_on_a_connection_are_limited) {
  SERVE(NULL);
  const int fd = open_connection();
  for (int i = 0; i < STREAM_CAP; i++) start_call(fd, i, LINK);
  for (int i = 0; i < STREAM_CAP; i++) ck_assert(!(await_frame(fd, HEADERS).flags & END_STREAM));
  ck_assert_double_eq(test_daemon_metric(&served, CONNECTIONS), STREAM_CAP);
  /* Some versions of gRPC refuse the one call, and others close the connection. */
  const int extra = start_call(fd, STREAM_CAP, LINK);
  for (frame next; (next = read_frame(fd)).type != CLOSED;) {
    if (next.stream == extra && next.type == RST_STREAM) break;
    ck_assert_msg(next.stream != extra || next.type != HEADERS, "the call was accepted");
  }
  close(fd);
  test_daemon_await_metric(&served, CONNECTIONS, 0);
  fp8d_close(connect_plainly());
  test_daemon_stop(&served);
}
END_TEST

static grpc_status_code list_services(void) {
  char response[256];
  return unary_call(served.grpc, REFLECTION, "\x3A\x01*", 3, response);
}

START_TEST(streams_that_need_no_identity_are_limited) {
  SERVE(NULL);
  const int fds[] = {open_connection(), open_connection()};
  for (int i = 0; i < 2 * STREAM_CAP; i++) {
    const int fd = fds[i % 2];
    send_frame(fd, DATA, END_STREAM, start_call(fd, i / 2, WATCH), "\0\0\0\0", 5);
  }
  for (int i = 0; i < 2 * STREAM_CAP; i++) await_frame(fds[i % 2], DATA);
  ck_assert_int_eq(list_services(), GRPC_STATUS_RESOURCE_EXHAUSTED);
  char response[256];
  ck_assert_int_eq(unary_call(served.grpc, "/grpc.health.v1.Health/Check", "", 0, response),
                   GRPC_STATUS_OK);
  fp8d_close(connect_plainly());
  close(fds[0]);
  grpc_status_code code;
  while ((code = list_services()) == GRPC_STATUS_RESOURCE_EXHAUSTED) usleep(10000);
  ck_assert_int_eq(code, GRPC_STATUS_OK);
  close(fds[1]);
  test_daemon_stop(&served);
  ASSERT_CONTAINS(served.process.err, "256 health and reflection streams");
}
END_TEST

TEST_CASES(connections) {
  tcase_add_test(cases, a_connection_without_calls_is_closed);
  tcase_add_test(cases, a_peer_that_answers_no_ping_loses_its_link);
  tcase_add_test(cases, a_peer_that_never_shakes_hands_is_dropped);
  tcase_add_test(cases, calls_on_a_connection_are_limited);
  tcase_add_test(cases, streams_that_need_no_identity_are_limited);
}
