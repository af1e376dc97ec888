#include "served.h"

test_daemon kept;

const char *kept_port(void) {
  static char address[32];
  if (!*address) test_reserve_port(address, sizeof address);
  return address;
}

fp8d_client *connect_kept(bool over_grpc) {
  fp8d_client *client = NULL;
  ASSERT_OK(fp8d_connect(over_grpc ? kept.grpc : kept.local, TEST_PATIENTLY, &client, &test_error));
  return client;
}

void stop_kept(void) {
  test_disconnect();
  test_daemon_stop(&kept);
}

fp8d_status create_counter(const char *name, uint32_t options) {
  return RUN(CREATE, .out = LIST(NEW(I64, name, 1)), .options = options);
}

fp8d_status advance_counter(const char *name) { return RUN(ADVANCE, .x = LIST(NAMED(name))); }

int64_t read_counter(const char *name) {
  int64_t value = -1;
  ASSERT_OK(RUN(READ, .x = LIST(test_shard(NAMED(name), 0, 1)), .out = LIST(HOST(I64, &value, 1))));
  return value;
}
