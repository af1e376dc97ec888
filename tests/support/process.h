/* Running the project's programs from a test. They die with the test. */
#pragma once

#include <stdio.h>
#include <sys/types.h>

typedef struct test_process {
  pid_t pid;
  int status;    /* after test_finish: the exit status, or 128 + the signal */
  long peak_kib; /* and the most memory that was resident */
  char out_path[64], err_path[64];
  char out[65536], err[16384]; /* and the start of what it printed */
} test_process;

/* The path of "fp8" or "fp8d" beside this test. A name with a slash stays as it is. */
const char *test_program(const char *name);

/* `argv` starts with a name for test_program and ends with NULL. */
void test_start(test_process *process, const char *const *argv);
/* Waits for the end, and returns the status. */
int test_finish(test_process *process);
/* Waits until standard output holds `text`, and fails the test if the process ends first. */
void test_await_output(test_process *process, const char *text);

#define TEST_START(process, ...) test_start(process, (const char *const[]){__VA_ARGS__, NULL})
#define TEST_RUN(process, ...) (TEST_START(process, __VA_ARGS__), test_finish(process))
