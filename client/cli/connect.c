/* The client that the shared options describe. */
#include <errno.h>
#include <math.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "client/cli/frame.h"
#include "client/cli/print.h"

static char token[4096]; /* from --token-file */

const char *cli_address(const cli *c) {
  const char *from_environment = getenv("FP8D_SERVER");
  return cli_text(c, "server",
                  from_environment && *from_environment ? from_environment : "embedded");
}

int64_t cli_timeout_ms(const cli *c) {
  return (int64_t)ceil(fmin(fmax(cli_number(c, "timeout", 0), 0), 1e9) * 1000);
}

fp8d_connect_options cli_connect_options(const cli *c) {
  const int64_t threads = cli_integer(c, "threads", 0);
  return (fp8d_connect_options){.size = sizeof(fp8d_connect_options),
                                .threads = threads < INT32_MAX ? (int32_t)threads : INT32_MAX,
                                .device = cli_text(c, "device", NULL),
                                .timeout_ms = cli_timeout_ms(c),
                                .tls_ca = cli_text(c, "tls-ca", NULL),
                                .tls_cert = cli_text(c, "tls-cert", NULL),
                                .tls_key = cli_text(c, "tls-key", NULL),
                                .token = *token ? token : NULL};
}

static fp8d_status read_token(const char *path, fp8d_error *error) {
  FILE *file = fopen(path, "re");
  if (!file) return fp8_fail(error, FP8D_IO, "%s: %s", path, strerror(errno));
  if (fgets(token, sizeof token, file)) token[strcspn(token, "\r\n")] = 0;
  fclose(file);
  return *token ? FP8D_OK : fp8_fail(error, FP8D_BAD_FILE, "%s: it holds no token", path);
}

static bool is_device(const char *name) {
  if (strncmp(name, "cuda:", 5) == 0) return name[5] && !name[5 + strspn(name + 5, "0123456789")];
  return strcmp(name, "auto") == 0 || strcmp(name, "cpu") == 0;
}

static bool is_embedded(const cli *c) { return strcmp(cli_address(c), "embedded") == 0; }

fp8d_status cli_check_client_options(cli *c) {
  const char *device = cli_text(c, "device", "auto");
  if (!is_device(device)) return cli_usage(c, "--device takes auto|cpu|cuda:N, not '%s'", device);
  if (cli_number(c, "timeout", 0) < 0) return cli_usage(c, "--timeout must not be negative");
  if (!is_embedded(c) && (strcmp(device, "auto") != 0 || cli_has(c, "threads")))
    cli_warn("--device and --threads have no effect on a daemon, which has its own");
  const char *token_file = cli_text(c, "token-file", NULL);
  return token_file ? read_token(token_file, &c->error) : FP8D_OK;
}

fp8d_status cli_connect(cli *c) {
  if (c->client) return FP8D_OK;
  const fp8d_connect_options options = cli_connect_options(c);
  return fp8d_connect(cli_address(c), &options, &c->client, &c->error);
}

fp8d_status cli_connect_daemon(cli *c) {
  if (!is_embedded(c)) return cli_connect(c);
  return cli_usage(c, "an embedded engine would lose its state when this command ends: start fp8d, "
                      "and pass --server local or set FP8D_SERVER");
}

fp8d_status cli_run(cli *c, const fp8d_op *ops, size_t count, json_t **report) {
  FP8_TRY(cli_connect(c));
  char *text = NULL;
  const fp8d_call_options options = {
      .size = sizeof options, .timeout_ms = cli_timeout_ms(c), .report = report ? &text : NULL};
  fp8d_status status = fp8d_run(c->client, ops, count, &options, &c->error);
  if (status == FP8D_OK && report) {
    *report = text ? json_loads(text, JSON_ALLOW_NUL, NULL) : NULL;
    if (!*report) status = fp8_fail(&c->error, FP8D_INTERNAL, "the server's report is not JSON");
  }
  free(text);
  return status;
}
