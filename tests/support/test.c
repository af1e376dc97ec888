#include "tests/support/test.h"

#include <ftw.h>
#include <signal.h>
#include <stdio.h>
#include <stdlib.h>
#include <unistd.h>

enum { MAX_GROUPS = 64, SKIPPED = 77 };

static struct {
  const char *name;
  void (*add)(TCase *cases);
} groups[MAX_GROUPS];
static int group_count;
static char scratch[] = "/tmp/fp8d-test-XXXXXX";

__thread fp8d_error test_error;

/* Up to GCC 13, AddressSanitizer can misread the thread-local storage of a loaded module, such as
 * the gRPC one, and its leak check then crashes. */
__attribute__((visibility("default"))) const char *__asan_default_options(void);
const char *__asan_default_options(void) { return "intercept_tls_get_addr=0"; }

void test_register(const char *name, void (*add)(TCase *cases)) {
  if (group_count == MAX_GROUPS) abort();
  groups[group_count].name = name;
  groups[group_count++].add = add;
}

void test_skip(const char *what, const char *why) {
  printf("skipped: %s: %s\n", what, why);
  fflush(stdout);
}

bool test_full(void) { return getenv("FP8D_TEST_FULL") != NULL; }

uint64_t test_random(uint64_t *state) {
  uint64_t mixed = *state += 0x9E3779B97F4A7C15ULL;
  mixed = (mixed ^ mixed >> 30) * 0xBF58476D1CE4E5B9ULL;
  mixed = (mixed ^ mixed >> 27) * 0x94D049BB133111EBULL;
  return mixed ^ mixed >> 31;
}

void test_write_file(const char *path, const void *data, size_t size) {
  FILE *file = fopen(path, "wb");
  ck_assert_msg(file, "cannot create %s", path);
  ck_assert_uint_eq(fwrite(data, 1, size, file), size);
  ck_assert_int_eq(fclose(file), 0);
}

char *test_read_file(const char *path, size_t *size) {
  FILE *file = fopen(path, "rb");
  ck_assert_msg(file, "cannot open %s", path);
  char *content = NULL;
  size_t length = 0;
  FILE *copy = open_memstream(&content, &length);
  char chunk[65536];
  for (size_t got; (got = fread(chunk, 1, sizeof chunk, file)) > 0;) fwrite(chunk, 1, got, copy);
  fclose(copy);
  fclose(file);
  if (size) *size = length;
  return content;
}

static void enter_empty_directory(void) {
  char path[64];
  snprintf(path, sizeof path, "%s/XXXXXX", scratch);
  ck_assert_ptr_nonnull(mkdtemp(path));
  ck_assert_int_eq(chdir(path), 0);
  setenv("XDG_RUNTIME_DIR", path, 1);
  setenv("FP8D_SOCKET_DIR", path, 1);
}

/* Whatever started the tests must not change what they and their programs do. */
static void drop_inheritance(void) {
  static const char *const VARIABLES[] = {
      "FP8D_SERVER",         "FP8D_TOKEN",     "FP8D_TLS_CA",
      "FP8D_TLS_CERT",       "FP8D_TLS_KEY",   "FP8D_DEFAULT_DTYPE",
      "FP8D_DEFAULT_FORMAT", "GRPC_VERBOSITY", "NOTIFY_SOCKET"};
  for (size_t i = 0; i < sizeof VARIABLES / sizeof *VARIABLES; i++) unsetenv(VARIABLES[i]);
  for (int number = 1; number <= SIGSYS; number++) {
    struct sigaction action;
    if (sigaction(number, NULL, &action) == 0 && action.sa_handler == SIG_IGN)
      signal(number, SIG_DFL);
  }
  sigset_t none;
  sigemptyset(&none);
  sigprocmask(SIG_SETMASK, &none, NULL);
}

static int remove_entry(const char *path, const struct stat *info, int type, struct FTW *walk) {
  (void)info, (void)type, (void)walk;
  return remove(path);
}

int main(int argc, char **argv) {
  (void)argc;
  drop_inheritance();
  if (!mkdtemp(scratch)) return EXIT_FAILURE;
  Suite *suite = suite_create(basename(argv[0]));
  for (int i = 0; i < group_count; i++) {
    TCase *cases = tcase_create(groups[i].name);
    tcase_set_timeout(cases, test_full() ? 3600 : 300);
    tcase_add_checked_fixture(cases, enter_empty_directory, NULL);
    groups[i].add(cases);
    suite_add_tcase(suite, cases);
  }
  SRunner *runner = srunner_create(suite);
  srunner_run_all(runner, CK_ENV);
  const int run = srunner_ntests_run(runner);
  const int failed = srunner_ntests_failed(runner);
  srunner_free(runner);
  nftw(scratch, remove_entry, 16, FTW_DEPTH | FTW_PHYS);
  if (run == 0) return SKIPPED;
  return failed ? EXIT_FAILURE : EXIT_SUCCESS;
}
