/* TLS, tokens and tenants. */
#include <stdlib.h>
#include <unistd.h>

#include "common.h"

#define ADA "ada-0123456789abcdef"
#define ADA_AGAIN "ada-fedcba9876543210"
#define BOB "bob-0123456789abcdef"
#define TLS "--tls-cert", "daemon.pem", "--tls-key", "daemon.key"
#define AS(...)                                                                                    \
  ((fp8d_connect_options){sizeof(fp8d_connect_options), .timeout_ms = TEST_PATIENCE_MS,            \
                          __VA_ARGS__})
#define AS_CERTIFICATE(name) AS(.tls_ca = "ca.pem", .tls_cert = name ".pem", .tls_key = name ".key")

static test_process process;

static void write_text(const char *path, const char *text) {
  test_write_file(path, text, strlen(text));
}

static void write_credentials(void) {
  ck_assert_int_eq(TEST_RUN(&process, FP8D_SOURCE_DIR "/tests/grpc/certificates.sh"), 0);
  write_text("tokens", "\xEF\xBB\xBF# the team\r\n\xEF\xBB\xBF"
                       "ada " ADA "\r\n\n  bob\t" BOB "\nada " ADA_AGAIN);
}

static fp8d_status as_tenant(const char *address, fp8d_connect_options options, fp8d_op_kind kind) {
  fp8d_client *client = NULL;
  FP8_TRY(fp8d_connect(address, &options, &client, &test_error));
  const fp8d_status status = on_resident(client, kind, (float[4]){0}, 4);
  fp8d_close(client);
  return status;
}

static fp8d_status create(fp8d_connect_options options) {
  return as_tenant(served.grpc, options, FP8D_OP_CREATE);
}

static fp8d_status look(fp8d_connect_options options) {
  return as_tenant(served.grpc, options, FP8D_OP_READ);
}

START_TEST(callers_without_identity_share_a_tenant) {
  SERVE(NULL);
  ASSERT_OK(create(AS()));
  ASSERT_OK(look(AS(.token = ADA)));
  ck_assert_int_eq(as_tenant(served.local, AS(), FP8D_OP_READ), FP8D_NOT_FOUND);
  ASSERT_FAILS(look(AS(.tls_ca = "ca.pem")), FP8D_UNAVAILABLE, "TLS handshake");
  test_daemon_stop(&served);
}
END_TEST

START_TEST(a_stream_finds_its_socket_under_tls) {
  write_credentials();
  SERVE(TLS);
  raw_link link = {0};
  rpc_init();
  ASSERT_OK(client_route_open(&link.route, served.grpc, &AS(.tls_ca = "ca.pem"), &test_error));
  ASSERT_OK(client_stream_open(&link.stream, &link.route, &(client_call){0}, &test_error));
  ck_assert(rpc_socket_is_connected(link.stream.socket));
  raw_close(&link);
  test_daemon_stop(&served);
}
END_TEST

START_TEST(each_token_name_is_a_tenant) {
  SERVE("--token-file", "tokens");
  ASSERT_OK(create(AS(.token = ADA)));
  ASSERT_OK(look(AS(.token = ADA_AGAIN)));
  ck_assert_int_eq(look(AS(.token = BOB)), FP8D_NOT_FOUND);
  ASSERT_FAILS(look(AS()), FP8D_DENIED, "needs a bearer token");
  ASSERT_FAILS(look(AS(.token = ADA "0")), FP8D_DENIED, "does not know");
  ASSERT_FAILS(look(AS(.token = "ada-0123456789abcde")), FP8D_DENIED, "does not know");
  ASSERT_FAILS(look(AS(.token = "a b\n")), FP8D_INVALID, "printable");
  char response[256];
  ck_assert_int_eq(unary_call(served.grpc, "/fp8d.v1.Fp8/Run", "", 0, response),
                   GRPC_STATUS_UNAUTHENTICATED);
  ck_assert_int_eq(unary_call(served.grpc, "/grpc.health.v1.Health/Check", "", 0, response),
                   GRPC_STATUS_OK);
  test_daemon_stop(&served);
  ck_assert_ptr_null(strstr(served.process.err, "0123456789"));
}
END_TEST

START_TEST(each_certificate_name_is_a_tenant) {
  SERVE(TLS, "--tls-client-ca", "ca.pem", "--token-file", "tokens");
  ASSERT_OK(create(AS_CERTIFICATE("ada")));
  ASSERT_OK(look(AS_CERTIFICATE("ada")));
  ck_assert_int_eq(look(AS_CERTIFICATE("bob")), FP8D_NOT_FOUND);
  ck_assert_int_eq(look(AS(.tls_ca = "ca.pem", .token = ADA)), FP8D_NOT_FOUND);
  ASSERT_FAILS(look(AS(.tls_ca = "ca.pem")), FP8D_DENIED, "or a client certificate");
  ASSERT_FAILS(look(AS_CERTIFICATE("stranger")), FP8D_UNAVAILABLE, "certificate");
  ASSERT_FAILS(look(AS(.tls_ca = "other-ca.pem")), FP8D_UNAVAILABLE, "TLS handshake");
  ASSERT_FAILS(look(AS(.token = ADA)), FP8D_UNAVAILABLE, "may need TLS");
  ASSERT_FAILS(look(AS(.tls_ca = "ca.pem", .tls_cert = "ada.pem", .tls_key = "bob.key")),
               FP8D_UNAVAILABLE, "belong together");
  ASSERT_FAILS(look(AS(.tls_ca = "ca.pem", .tls_cert = "ada.pem")), FP8D_INVALID, "FP8D_TLS_KEY");
  ASSERT_FAILS(look(AS(.tls_ca = "absent")), FP8D_IO, "absent");
  fp8d_client *client = NULL;
  char by_name[64];
  snprintf(by_name, sizeof by_name, "localhost%s", strchr(served.grpc, ':'));
  ASSERT_OK(fp8d_connect(by_name, &AS_CERTIFICATE("bob"), &client, &test_error));
  ASSERT_OK(double_floats(client, 2000000, NULL));
  fp8d_close(client);
  test_daemon_stop(&served);
  for (const char *line = served.process.err; *line; line = strchr(line, '\n') + 1)
    ck_assert_msg(*line == '{', "not a line of the log: %s", line);
}
END_TEST

static void assert_tenant(fp8d_connect_options options, const char *field) {
  fp8d_client *client = NULL;
  char *report = NULL;
  const fp8d_call_options call = {sizeof call, .report = &report};
  ASSERT_OK(fp8d_connect(served.grpc, &options, &client, &test_error));
  ASSERT_OK(fp8d_run(client, &FP8D_OP(FP8D_OP_STATUS), 1, &call, &test_error));
  ASSERT_CONTAINS(report, field);
  free(report);
  fp8d_close(client);
}

START_TEST(a_certificate_is_named_by_its_spiffe_id_then_subject_then_alternative_name) {
  ck_assert_int_eq(TEST_RUN(&process, FP8D_SOURCE_DIR "/tests/grpc/certificates.sh", "names"), 0);
  SERVE(TLS, "--tls-client-ca", "ca.pem");
  assert_tenant(AS_CERTIFICATE("trainer"), "\"tenant\":\"cert:spiffe://team.test/trainer\"");
  assert_tenant(AS_CERTIFICATE("ada"), "\"tenant\":\"cert:CN=ada\"");
  assert_tenant(AS_CERTIFICATE("host"), "\"tenant\":\"cert:host.team.test\"");
  ASSERT_OK(create(AS_CERTIFICATE("trainer")));
  ASSERT_OK(look(AS_CERTIFICATE("renewed")));
  ck_assert_int_eq(look(AS_CERTIFICATE("server")), FP8D_NOT_FOUND);
  ck_assert_int_eq(look(AS_CERTIFICATE("ada")), FP8D_NOT_FOUND);
  ASSERT_FAILS(look(AS_CERTIFICATE("nameless")), FP8D_DENIED, "a client certificate with a name");
  test_daemon_stop(&served);
}
END_TEST

START_TEST(the_health_port_answers_nothing_else) {
  SERVE(TLS, "--health", "127.0.0.1:0");
  char *log = NULL;
  const char *line = NULL;
  while (!line) {
    usleep(1000);
    free(log);
    log = test_read_file(served.process.err_path, NULL);
    line = strstr(log, "\"ready\"") ? strstr(log, "\"health\"") : NULL;
  }
  char address[64];
  ck_assert_int_eq(sscanf(strstr(line, "127."), "%63[0-9.:]", address), 1);
  free(log);
  char response[256];
  ck_assert_int_eq(unary_call(address, "/grpc.health.v1.Health/Check", "", 0, response),
                   GRPC_STATUS_OK);
  ASSERT_FAILS(as_tenant(address, AS(), FP8D_OP_CREATE), FP8D_DENIED, "only health checks");
  ASSERT_OK(create(AS(.tls_ca = "ca.pem")));
  test_daemon_stop(&served);
}
END_TEST

#define ASSERT_REFUSED(part, ...)                                                                  \
  do {                                                                                             \
    ck_assert_int_gt(TEST_RUN(&process, "fp8d", "--listen", __VA_ARGS__), 0);                      \
    ASSERT_CONTAINS(process.err, part);                                                            \
  } while (0)

/* The port is taken on loopback, so even a daemon that passes the guard opens none. */
START_TEST(beyond_loopback_needs_tls_and_identities) {
  SERVE("--socket", "first");
  char everywhere[64];
  snprintf(everywhere, sizeof everywhere, "0.0.0.0%s", strchr(served.grpc, ':'));
  ASSERT_REFUSED("--insecure", everywhere);
  ASSERT_REFUSED("--insecure", everywhere, TLS);
  ASSERT_REFUSED("--insecure", everywhere, "--token-file", "tokens");
  ASSERT_REFUSED("already in use", everywhere, "--insecure");
  ASSERT_REFUSED("already in use", everywhere, TLS, "--token-file", "tokens");
  ASSERT_REFUSED("already in use", everywhere, TLS, "--tls-client-ca", "ca.pem");
  test_daemon_stop(&served);
  client_route route; /* which resolves and sends nothing */
  ASSERT_FAILS(client_route_open(&route, "host.invalid:1", &AS(.token = ADA), &test_error),
               FP8D_INVALID, "only over TLS");
}
END_TEST

START_TEST(bad_credentials_stop_the_daemon) {
  const char *here = "127.0.0.1:0";
  ASSERT_REFUSED("--tls-key", here, "--tls-cert", "daemon.pem");
  ASSERT_REFUSED("belong together", here, "--tls-cert", "daemon.pem", "--tls-key", "ada.key");
  ASSERT_REFUSED("tokens holds no PEM", here, TLS, "--tls-client-ca", "tokens");
  ASSERT_REFUSED("--health is for", here, "--health", here);
  static const char *const FILES[][2] = {{"# nobody\n", "holds no tokens"},
                                         {"\n" ADA, "line 2: a line must be"},
                                         {"ada short", "16 to 1024"},
                                         {"ada " ADA "\nbob " ADA, "line 2: an earlier line"}};
  for (size_t i = 0; i < sizeof FILES / sizeof *FILES; i++) {
    write_text("bad", FILES[i][0]);
    ASSERT_REFUSED(FILES[i][1], here, "--token-file", "bad");
  }
}
END_TEST

TEST_CASES(access) {
  tcase_add_checked_fixture(cases, write_credentials, NULL);
  tcase_add_test(cases, callers_without_identity_share_a_tenant);
  tcase_add_test(cases, a_stream_finds_its_socket_under_tls);
  tcase_add_test(cases, each_token_name_is_a_tenant);
  tcase_add_test(cases, each_certificate_name_is_a_tenant);
  tcase_add_test(cases, a_certificate_is_named_by_its_spiffe_id_then_subject_then_alternative_name);
  tcase_add_test(cases, the_health_port_answers_nothing_else);
  tcase_add_test(cases, beyond_loopback_needs_tls_and_identities);
  tcase_add_test(cases, bad_credentials_stop_the_daemon);
}
