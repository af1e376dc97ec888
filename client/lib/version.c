#include "fp8d.h"

const char *fp8d_version(void) { return FP8D_VERSION; }
