#include "tests/allocations/failing.h"

#include <dirent.h>
#include <errno.h>
#include <fcntl.h>
#include <jansson.h>
#include <limits.h>
#include <search.h>
#include <stdarg.h>
#include <stdatomic.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>
#include <unistd.h>

/* A test shares the countdown with its programs in a file, which this variable names. */
#define COUNTDOWN_VARIABLE "FP8D_TEST_COUNTDOWN"

static atomic_long own_countdown;
/* At 1 the next allocation fails, and at 0 none does. */
static atomic_long *obeyed = &own_countdown, *controlled = &own_countdown;

__typeof__(mmap) __real_mmap;

static atomic_long *map_countdown(const char *path) {
  const int fd = open(path, O_RDWR | O_CREAT | O_CLOEXEC, 0600);
  if (fd < 0 || ftruncate(fd, sizeof(atomic_long)) != 0) abort();
  void *shared = __real_mmap(NULL, sizeof(atomic_long), PROT_READ | PROT_WRITE, MAP_SHARED, fd, 0);
  if (shared == MAP_FAILED) abort();
  close(fd);
  return shared;
}

int __real_main(int count, char **arguments);
int __wrap_main(int count, char **arguments);

/* Not before main: the CUDA runtime starts up earlier, and does not check its allocations. */
int __wrap_main(int count, char **arguments) {
  const char *path = getenv(COUNTDOWN_VARIABLE);
  if (path) obeyed = map_countdown(path);
  return __real_main(count, arguments);
}

void failing_choose(failing_side side) {
  if (side == FAILING_HERE) return;
  controlled = map_countdown("countdown");
  setenv(COUNTDOWN_VARIABLE, "countdown", 1);
}

void failing_start(long count) { *controlled = count + 1; }
bool failing_stop(void) { return atomic_exchange(controlled, 0) == 0; }

const char *failing_program(const char *name) {
  static char path[PATH_MAX];
  if (!realpath("/proc/self/exe", path)) abort();
  char *file = strrchr(path, '/') + 1;
  snprintf(file, sizeof path - (size_t)(file - path), "%s", name);
  return path;
}

static bool must_fail(void) {
  long left = *obeyed;
  while (left > 0 && !atomic_compare_exchange_weak(obeyed, &left, left - 1)) continue;
  if (left == 1) errno = ENOMEM;
  return left == 1;
}

/* CMakeLists.txt finds the functions to wrap in the lines that start with WRAP. */
#define WRAP(name, type, failure, parameters, arguments)                                           \
  type __real_##name parameters;                                                                   \
  type __wrap_##name parameters;                                                                   \
  type __wrap_##name parameters { return must_fail() ? (failure) : __real_##name arguments; }

typedef int entry_filter(const struct dirent *);
typedef int entry_order(const struct dirent **, const struct dirent **);

WRAP(malloc, void *, NULL, (size_t size), (size))
WRAP(calloc, void *, NULL, (size_t count, size_t size), (count, size))
WRAP(realloc, void *, NULL, (void *old, size_t size), (old, size))
WRAP(reallocarray, void *, NULL, (void *old, size_t count, size_t size), (old, count, size))
WRAP(aligned_alloc, void *, NULL, (size_t alignment, size_t size), (alignment, size))
WRAP(posix_memalign, int, ENOMEM, (void **to, size_t alignment, size_t size), (to, alignment, size))
WRAP(mmap, void *, MAP_FAILED, (void *at, size_t size, int access, int flags, int fd, off_t offset),
     (at, size, access, flags, fd, offset))
WRAP(strdup, char *, NULL, (const char *text), (text))
WRAP(strndup, char *, NULL, (const char *text, size_t size), (text, size))
WRAP(vasprintf, int, -1, (char **to, const char *format, va_list values), (to, format, values))
WRAP(open_memstream, FILE *, NULL, (char **to, size_t *size), (to, size))
WRAP(tsearch, void *, NULL, (const void *key, void **root, __compar_fn_t order), (key, root, order))
WRAP(scandir, int, -1, (const char *path, struct dirent ***to, entry_filter *keep, entry_order *by),
     (path, to, keep, by))

__typeof__(asprintf) __wrap_asprintf;

int __wrap_asprintf(char **to, const char *format, ...) {
  va_list values;
  va_start(values, format);
  const int length = __wrap_vasprintf(to, format, values);
  va_end(values);
  return length;
}

/* The JSON values that the project builds can fail too. jansson's own parser and printer are left
 * alone, since they do not check all their allocations. */
static __thread bool inside_jansson;

static void *allocate_json(size_t size) {
  return inside_jansson ? __real_malloc(size) : __wrap_malloc(size);
}

__attribute__((constructor)) static void count_json(void) {
  json_set_alloc_funcs(allocate_json, free);
}

#define WRAP_JANSSON(name, type, parameters, arguments)                                            \
  type __real_##name parameters;                                                                   \
  type __wrap_##name parameters;                                                                   \
  type __wrap_##name parameters {                                                                  \
    inside_jansson = true;                                                                         \
    __typeof__(type) result = __real_##name arguments;                                             \
    inside_jansson = false;                                                                        \
    return result;                                                                                 \
  }

WRAP_JANSSON(json_loads, json_t *, (const char *text, size_t flags, json_error_t *error),
             (text, flags, error))
WRAP_JANSSON(json_loadb, json_t *,
             (const char *text, size_t size, size_t flags, json_error_t *error),
             (text, size, flags, error))
WRAP_JANSSON(json_dumps, char *, (const json_t *value, size_t flags), (value, flags))
WRAP_JANSSON(json_dumpf, int, (const json_t *value, FILE *to, size_t flags), (value, to, flags))
