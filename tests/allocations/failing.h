/* Makes one allocation fail, in this process or in a program that is linked with failing.c.
 *
 * The linker's --wrap reaches only code that is linked statically, so the project's allocations
 * count and those of gRPC, libuv and the C library do not. Check's count too: make no
 * assertion between failing_start and failing_stop in the same process. */
#pragma once

#include <stdbool.h>

typedef enum failing_side { FAILING_HERE, FAILING_IN_PROGRAMS } failing_side;

/* Call it first. The programs are those that the test starts afterwards. */
void failing_choose(failing_side side);
/* Lets `count` allocations succeed, and fails the one after them. */
void failing_start(long count);
/* Returns whether one failed. */
bool failing_stop(void);

/* The path of fp8_failing or fp8d_failing. It lasts until the next call. */
const char *failing_program(const char *name);
