#include "server/options.h"

#include <ctype.h>
#include <errno.h>
#include <inttypes.h>
#include <stdlib.h>

#include "core/ops.h"
#include "server/host.h"
#include "server/log.h"

enum { MAX_THREADS = 1024, MAX_SECONDS = 30 * 24 * 3600, SAVE_SECONDS = 30, LEASE_SECONDS = 600 };

/* Descriptors for listeners, files, the GPU and the connections of --metrics. */
enum { SPARE_DESCRIPTORS = 192, FEWEST_STRANGERS = 64, MOST_STRANGERS = 1024 };

static const server_limit_info limits[] = {
#define X(name, option, initial, largest, what) {option, initial, largest, what},
    SERVER_LIMITS(X)
#undef X
};

typedef enum value_kind { FLAG, TEXT, THREADS, SECONDS } value_kind;

typedef struct option_info {
  const char *name, *value;
  value_kind kind;
  size_t offset;
  const char *help;
} option_info;

#define AT(field) offsetof(server_options, field)
static const option_info table[] = {
    {"socket", "PATH", TEXT, AT(socket), "the local socket ($XDG_RUNTIME_DIR/fp8d.sock)"},
    {"socket-group", "GROUP", TEXT, AT(socket_group), "let this group, by name or number, connect"},
    {"listen", "HOST:PORT", TEXT, AT(listen), "also serve gRPC; port 0 picks a free one"},
    {"tls-cert", "FILE", TEXT, AT(tls_cert), "gRPC: the daemon's certificate chain, in PEM"},
    {"tls-key", "FILE", TEXT, AT(tls_key), "gRPC: its private key"},
    {"tls-client-ca", "FILE", TEXT, AT(tls_client_ca), "gRPC: the roots of client certificates"},
    {"token-file", "FILE", TEXT, AT(token_file), "gRPC: the bearer tokens and their tenants"},
    {"insecure", "", FLAG, AT(insecure), "gRPC: listen beyond loopback without them"},
    {"health", "HOST:PORT", TEXT, AT(health), "gRPC: beside TLS, a plain port for health probes"},
    {"metrics", "HOST:PORT", TEXT, AT(metrics), "serve /metrics and /healthz over HTTP"},
    {"device", "auto|cpu|cuda:N", TEXT, AT(device), "where to compute (auto)"},
    {"route", "OP=SIZE,...|none", TEXT, AT(route), "the host operations that go to the GPU"},
    {"threads", "N", THREADS, AT(threads), "CPU threads (all)"},
    {"grpc-threads", "N", THREADS, AT(grpc_threads),
     "gRPC: its threads (half the cores, up to 16)"},
    {"state-dir", "DIR", TEXT, AT(state_dir), "keep resident tensors and recipes over restarts"},
    {"save-seconds", "N", SECONDS, AT(save_seconds), "how long a change may stay unsaved (30)"},
    {"lease-seconds", "N", SECONDS, AT(lease_seconds), "how long a lease outlasts its link (600)"},
    {"log-level", "LEVEL", TEXT, AT(log_level), "debug, info, warning or error (info)"},
    {"version", "", FLAG, AT(version), "print the version"},
    {"help", "", FLAG, AT(help), "print this text"},
};
#undef AT
#define TABLE_END (table + sizeof table / sizeof *table)

const server_limit_info *server_limit_info_of(server_limit limit) { return &limits[limit]; }

/* Digits with an optional K, M, G, T or %. Returns -1 for anything else. */
static int64_t parse_amount(const char *text) {
  static const char units[] = "KMGT";
  if (!isdigit((unsigned char)*text)) return -1;
  char *end;
  errno = 0;
  int64_t amount = strtoll(text, &end, 10);
  if (errno || (*end && end[1])) return -1;
  if (!*end) return amount;
  const char *unit = strchr(units, toupper((unsigned char)*end));
  if (!unit && *end != '%') return -1;
  const int64_t factor =
      unit ? (int64_t)1 << 10 * (unit - units + 1) : server_host_memory("") / 100;
  return __builtin_mul_overflow(amount, factor, &amount) ? -1 : amount;
}

static fp8d_status parse_number(const char *name, const char *text, int64_t largest,
                                int64_t *number, fp8d_error *error) {
  *number = parse_amount(text);
  if (*number >= 1 && *number <= largest) return FP8D_OK;
  return fp8_fail(error, FP8D_INVALID, "--%s takes a number from 1 to %" PRId64 ", not '%s'", name,
                  largest, text);
}

static fp8d_status store(const option_info *option, const char *value, server_options *options,
                         fp8d_error *error) {
  void *field = (char *)options + option->offset;
  int64_t number;
  switch (option->kind) {
  case FLAG: *(bool *)field = true; break;
  case TEXT: *(const char **)field = value; break;
  case THREADS:
  case SECONDS:
    FP8_TRY(parse_number(option->name, value, option->kind == THREADS ? MAX_THREADS : MAX_SECONDS,
                         &number, error));
    *(int *)field = (int)number;
  }
  return FP8D_OK;
}

static bool names(const char *argument, const char *name) {
  const size_t length = strlen(name);
  return !strncmp(argument, "--", 2) && !strncmp(argument + 2, name, length) &&
         strchr("=", argument[2 + length]);
}

/* Parses **next and its value, and passes them. */
static fp8d_status parse_one(char ***next, server_options *options, fp8d_error *error) {
  const char *argument = *(*next)++;
  if (!strcmp(argument, "-h")) argument = "--help";
  const option_info *option = table;
  while (option < TABLE_END && !names(argument, option->name)) option++;
  server_limit limit = 0;
  while (limit < SERVER_LIMIT_COUNT && !names(argument, limits[limit].option)) limit++;
  if (option == TABLE_END && limit == SERVER_LIMIT_COUNT)
    return fp8_fail(error, FP8D_INVALID, "'%s' is not an option", argument);

  const char *name = option < TABLE_END ? option->name : limits[limit].option;
  const char *equals = strchr(argument, '=');
  if (option < TABLE_END && option->kind == FLAG)
    return equals ? fp8_fail(error, FP8D_INVALID, "--%s takes no value", name)
                  : store(option, NULL, options, error);
  const char *value = equals ? equals + 1 : *(*next)++;
  if (!value || !*value || (!equals && !strncmp(value, "--", 2)))
    return fp8_fail(error, FP8D_INVALID, "--%s needs a value", name);
  if (option < TABLE_END) return store(option, value, options, error);
  return parse_number(name, value, limits[limit].largest, &options->limits[limit], error);
}

fp8d_status server_options_parse(int argc, char **argv, server_options *options,
                                 fp8d_error *error) {
  *options = (server_options){.lease_seconds = LEASE_SECONDS};
  for (server_limit limit = 0; limit < SERVER_LIMIT_COUNT; limit++)
    options->limits[limit] = parse_amount(limits[limit].initial);
  for (char **next = argv + 1; next < argv + argc;) FP8_TRY(parse_one(&next, options, error));
  server_log_level level;
  if (options->log_level && !server_log_level_from_name(options->log_level, &level))
    return fp8_fail(error, FP8D_INVALID, "--log-level is debug, info, warning or error, not '%s'",
                    options->log_level);
  if (!options->listen && (options->tls_cert || options->tls_key || options->tls_client_ca ||
                           options->token_file || options->insecure || options->health))
    return fp8_fail(error, FP8D_INVALID,
                    "the options for TLS, tokens, --health and --insecure need --listen");
  if (options->save_seconds && !options->state_dir)
    return fp8_fail(error, FP8D_INVALID, "--save-seconds needs --state-dir");
  if (!options->save_seconds) options->save_seconds = SAVE_SECONDS;
  return FP8D_OK;
}

int64_t server_options_strangers(const server_options *options) {
  const int64_t quarter = options->limits[SERVER_LIMIT_CONNECTIONS] / 4;
  return options->listen ? fp8_min(fp8_max(quarter, FEWEST_STRANGERS), MOST_STRANGERS) : 0;
}

/* A gRPC connection without calls is none of the limit's connections, so there may be as many
 * again. */
static int64_t descriptors_needed(const server_options *options) {
  return options->limits[SERVER_LIMIT_CONNECTIONS] * (options->listen ? 2 : 1) +
         server_options_strangers(options) + SPARE_DESCRIPTORS;
}

fp8d_status server_options_fit_descriptors(server_options *options, int64_t descriptors,
                                           fp8d_error *error) {
  int64_t *connections = &options->limits[SERVER_LIMIT_CONNECTIONS];
  const int64_t needed = descriptors_needed(options);
  if (needed <= descriptors) return FP8D_OK;
  while (*connections > 0 && descriptors_needed(options) > descriptors)
    *connections -= *connections / 64 + 1;
  if (*connections <= 0)
    return fp8_fail(
        error, FP8D_LIMIT,
        "the process may open %" PRId64 " files, which leaves none for clients: raise "
        "`ulimit -n` or LimitNOFILE to 1024 at least, and for all connections to %" PRId64,
        descriptors, needed);
  int64_t *of_tenant = &options->limits[SERVER_LIMIT_TENANT_CONNECTIONS];
  if (*of_tenant >= *connections) *of_tenant = *connections - *connections / 4;
  char reason[160];
  snprintf(reason, sizeof reason,
           "--max-connections is %" PRId64 ", since the process may open %" PRId64
           " files and not %" PRId64,
           *connections, descriptors, needed);
  SERVER_LOG(WARNING, "limit_lowered", "reason", reason);
  return FP8D_OK;
}

void server_options_print_help(FILE *to) {
  fputs("Usage: fp8d [OPTION]...\n"
        "Serves FP8 quantization, scale updates and norms from one GPU or the CPU.\n\n",
        to);
  for (const option_info *option = table; option < TABLE_END; option++)
    fprintf(to, "  --%s %-*s %s\n", option->name, 24 - (int)strlen(option->name), option->value,
            option->help);
  fputs("\nLimits take a number, with K, M, G or T (powers of 1024) or % (of the host's memory):\n",
        to);
  for (server_limit limit = 0; limit < SERVER_LIMIT_COUNT; limit++)
    fprintf(to, "  --%s %-*s %s (%s)\n", limits[limit].option,
            24 - (int)strlen(limits[limit].option), "N", limits[limit].what, limits[limit].initial);
  fputs("\nExamples:\n"
        "  fp8d                      for this user; then: fp8 status --server local\n"
        "  fp8d --socket /run/fp8d/fp8d.sock --socket-group ml --max-resident 16G\n"
        "  fp8d --listen 127.0.0.1:7008 --metrics 127.0.0.1:9708\n"
        "  fp8d --listen 0.0.0.0:7008 --tls-cert d.pem --tls-key d.key --token-file tokens\n\n"
        "SIGTERM finishes the admitted work and saves. SIGHUP reloads tokens and certificates.\n"
        "Exit status: 0 stopped, 1 failed, 2 wrong usage.\n",
        to);
}

fp8d_status server_refuse_past(const server_options *options, server_limit limit,
                               fp8d_error *error) {
  return fp8_fail(error, FP8D_LIMIT, "past the daemon's limit of %" PRId64 " %s (--%s)",
                  options->limits[limit], limits[limit].what, limits[limit].option);
}
