/* Which signals the library's threads take. */
#include <dirent.h>
#include <pthread.h>
#include <signal.h>
#include <stdio.h>
#include <stdlib.h>
#include <sys/mman.h>
#include <unistd.h>

#include "core/tensor.h"
#include "tests/support/test.h"

enum { LENGTH = 1 << 22, REPORTED = 42 };

static fp8d_client *connect_with_helpers(void) {
  const fp8d_connect_options options = {.size = sizeof options, .threads = 3, .device = "cpu"};
  fp8d_client *client;
  ASSERT_OK(fp8d_connect("embedded", &options, &client, &test_error));
  return client;
}

/* A submitted request runs on the library's threads alone, and this one is large enough for all. */
static void submit_norm(fp8d_client *client, float *values) {
  float norm;
  const fp8d_tensor x = fp8_vector(FP8D_F32, LENGTH, values);
  const fp8d_tensor total = fp8_vector(FP8D_F32, 1, &norm);
  const fp8d_op op = FP8D_OP(FP8D_OP_L2NORM, .x = {&x, 1}, .total = {&total, 1});
  fp8d_request *request;
  ASSERT_OK(fp8d_submit(client, &op, 1, NULL, &request, &test_error));
  ASSERT_OK(fp8d_wait(request, &test_error));
}

static uint64_t bit_of(int signal_number) { return (uint64_t)1 << (signal_number - 1); }

static void *do_nothing(void *argument) { return argument; }

/* Threads inherit this name. ThreadSanitizer starts a thread of its own along with the program's
 * first, so that is made to happen before. */
static void name_later_threads(void) {
  pthread_t first;
  ck_assert_int_eq(pthread_create(&first, NULL, do_nothing, NULL), 0);
  pthread_join(first, NULL);
  ck_assert_int_eq(pthread_setname_np(pthread_self(), "fp8-test"), 0);
}

/* The signals that a thread blocks, or 0 if its name does not start with "fp8". */
static uint64_t blocked_by(const char *thread) {
  char path[300];
  snprintf(path, sizeof path, "/proc/self/task/%s/status", thread);
  char *status = test_read_file(path, NULL);
  const uint64_t blocked = strtoull(strstr(status, "SigBlk:") + strlen("SigBlk:"), NULL, 16);
  const bool is_ours = strncmp(status, "Name:\tfp8", strlen("Name:\tfp8")) == 0;
  free(status);
  return is_ours ? blocked : 0;
}

/* The C library blocks every signal while it starts a thread, and the thread sets its own mask when
 * it first runs. Until then it also blocks signal 32, which is the C library's and which no program
 * can block. */
static uint64_t blocked_once_started(const char *thread) {
  uint64_t blocked;
  while ((blocked = blocked_by(thread)) & bit_of(32)) usleep(100);
  return blocked;
}

START_TEST(threads_block_the_program_s_signals_but_not_faults) {
  const uint64_t faults = bit_of(SIGSEGV) | bit_of(SIGBUS) | bit_of(SIGFPE) | bit_of(SIGILL) |
                          bit_of(SIGTRAP) | bit_of(SIGSYS) | bit_of(SIGABRT);
  const uint64_t others = bit_of(SIGINT) | bit_of(SIGTERM) | bit_of(SIGPIPE) | bit_of(SIGUSR1);
  name_later_threads();
  fp8d_client *client = connect_with_helpers();
  float *values = calloc(LENGTH, sizeof *values);
  submit_norm(client, values);
  int threads = 0;
  DIR *folder = opendir("/proc/self/task");
  ck_assert_ptr_nonnull(folder);
  for (const struct dirent *entry; (entry = readdir(folder));) {
    const uint64_t blocked = entry->d_name[0] == '.' ? 0 : blocked_once_started(entry->d_name);
    if (!blocked) continue;
    threads++;
    ck_assert_uint_eq(blocked & (faults | others), others);
  }
  ck_assert_int_ge(threads, 3); /* the one that serves requests, and its two helpers */
  closedir(folder);
  fp8d_close(client);
  free(values);
}
END_TEST

static void report_crash(int signal_number) {
  (void)signal_number;
  _exit(REPORTED);
}

START_TEST(a_fault_in_the_library_reaches_the_program_s_handler) {
  ck_assert(signal(SIGSEGV, report_crash) != SIG_ERR);
  void *unreadable =
      mmap(NULL, LENGTH * sizeof(float), PROT_NONE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
  ck_assert(unreadable != MAP_FAILED);
  submit_norm(connect_with_helpers(), unreadable);
}
END_TEST

TEST_CASES(signals) {
  tcase_add_test(cases, threads_block_the_program_s_signals_but_not_faults);
  tcase_add_exit_test(cases, a_fault_in_the_library_reaches_the_program_s_handler, REPORTED);
}
