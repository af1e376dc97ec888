#include "each.h"

test_daemon server;

void open_transport(int transport) {
  if (transport == EMBEDDED) return test_connect_embedded();
  TEST_DAEMON(&server, "--device", "cpu", "--listen", "127.0.0.1:0", "--metrics", "127.0.0.1:0");
  test_connect(transport == LOCAL ? server.local : server.grpc);
}

void restart_server(void) {
  char address[sizeof server.grpc];
  memcpy(address, server.grpc, sizeof address);
  test_daemon_stop(&server);
  TEST_DAEMON(&server, "--device", "cpu", "--listen", address, "--metrics", "127.0.0.1:0");
}

void close_transport(int transport) {
  test_disconnect();
  if (transport == EMBEDDED) return;
  test_daemon_await_metric(&server, "fp8d_in_flight_bytes", 0);
  test_daemon_stop(&server);
}

fp8d_request *submit(fp8d_op op) {
  fp8d_request *request;
  ASSERT_OK(fp8d_submit(test_client, &op, 1, NULL, &request, &test_error));
  return request;
}
