#include "proto/grpc/setup.h"

#include <errno.h>
#include <grpc/support/log.h>
#include <netinet/in.h>
#include <stdio.h>
#include <stdlib.h>

enum { MAX_FILE = 4 << 20 };

static void drop_line(gpr_log_func_args *line) { (void)line; }

void fp8_grpc_init(void) {
  if (!getenv("GRPC_VERBOSITY")) gpr_set_log_function(drop_line);
  grpc_init();
}

gpr_timespec fp8_grpc_after(int64_t ms) {
  return gpr_time_add(gpr_now(GPR_CLOCK_MONOTONIC), gpr_time_from_millis(ms, GPR_TIMESPAN));
}

const grpc_slice *fp8_grpc_find(const grpc_metadata_array *metadata, const char *key) {
  for (size_t i = 0; i < metadata->count; i++)
    if (grpc_slice_str_cmp(metadata->metadata[i].key, key) == 0)
      return &metadata->metadata[i].value;
  return NULL;
}

fp8d_status fp8_endpoint_parse(const char *address, fp8_endpoint *endpoint, fp8d_error *error) {
  static const char NAME[] = "abcdefghijklmnopqrstuvwxyzABCDEFGHIJKLMNOPQRSTUVWXYZ0123456789.-_";
  const bool bracketed = *address == '[';
  const char *host = address + bracketed;
  const size_t length = bracketed ? strcspn(host, "]/") : strspn(host, NAME);
  const char *rest = host + length + (bracketed && host[length] == ']');
  const size_t digits = *rest == ':' ? strspn(rest + 1, "0123456789") : 0;
  const long port = digits && !rest[1 + digits] ? strtol(rest + 1, NULL, 10) : -1;
  if (!length || length >= sizeof endpoint->host || port < 0 || port > UINT16_MAX)
    return fp8_fail(error, FP8D_INVALID,
                    "'%s' is not HOST:PORT, as in 127.0.0.1:7008 or [::1]:7008", address);
  *endpoint = (fp8_endpoint){.port = (int)port};
  memcpy(endpoint->host, host, length);
  return FP8D_OK;
}

bool fp8_is_loopback(const struct sockaddr *address) {
  if (address->sa_family == AF_INET)
    return ntohl(((const struct sockaddr_in *)address)->sin_addr.s_addr) >> 24 == IN_LOOPBACKNET;
  if (address->sa_family != AF_INET6) return false;
  const struct in6_addr *six = &((const struct sockaddr_in6 *)address)->sin6_addr;
  return IN6_IS_ADDR_LOOPBACK(six) ||
         (IN6_IS_ADDR_V4MAPPED(six) && six->s6_addr[12] == IN_LOOPBACKNET);
}

bool fp8_grpc_is_token(const char *text) {
  while (*text > ' ' && *text <= '~') text++;
  return !*text;
}

static fp8d_status read_all(const char *path, char *text, fp8d_error *error) {
  FILE *file = fopen(path, "re");
  const size_t size = file ? fread(text, 1, MAX_FILE + 1, file) : 0;
  const int failure = !file || ferror(file) ? errno : 0;
  if (file) fclose(file);
  if (failure) return fp8_fail(error, FP8D_IO, "cannot read %s: %s", path, strerror(failure));
  if (size > MAX_FILE) return fp8_fail(error, FP8D_LIMIT, "%s is past the limit of 4 MiB", path);
  if (memchr(text, 0, size)) return fp8_fail(error, FP8D_BAD_FILE, "%s is not a text file", path);
  text[size] = '\0';
  return FP8D_OK;
}

fp8d_status fp8_grpc_read_text(const char *path, char **text, fp8d_error *error) {
  char *buffer = malloc(MAX_FILE + 1);
  if (!buffer) return fp8_fail_memory(error);
  const fp8d_status status = read_all(path, buffer, error);
  *text = status == FP8D_OK ? strdup(buffer) : NULL;
  free(buffer);
  return status == FP8D_OK && !*text ? fp8_fail_memory(error) : status;
}

static fp8d_status read_pem(const char *path, const char *label, char **text, fp8d_error *error) {
  if (!path) return FP8D_OK;
  FP8_TRY(fp8_grpc_read_text(path, text, error));
  if (!strstr(*text, label))
    return fp8_fail(error, FP8D_BAD_FILE, "%s holds no PEM block '%s'", path, label);
  /* OpenSSL would ask for the passphrase on the terminal. */
  if (strstr(*text, "ENCRYPTED PRIVATE KEY") || strstr(*text, ",ENCRYPTED"))
    return fp8_fail(error, FP8D_BAD_FILE, "%s is encrypted; give a key with no passphrase", path);
  return FP8D_OK;
}

fp8d_status fp8_tls_read(fp8_tls_files *files, const char *roots, const char *certificate,
                         const char *key, fp8d_error *error) {
  *files = (fp8_tls_files){0};
  fp8d_status status = read_pem(roots, "CERTIFICATE", &files->roots, error);
  if (status == FP8D_OK) status = read_pem(certificate, "CERTIFICATE", &files->certificate, error);
  if (status == FP8D_OK) status = read_pem(key, "PRIVATE KEY", &files->key, error);
  if (status != FP8D_OK) fp8_tls_free(files);
  return status;
}

void fp8_tls_free(fp8_tls_files *files) {
  free(files->roots);
  free(files->certificate);
  free(files->key);
  *files = (fp8_tls_files){0};
}
