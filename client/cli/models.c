/* The forms of `fp8 dequantize` and `fp8 compare` that take model directories. */
#include "client/cli/tensors.h"

fp8d_status cli_dequantize_model(cli *c) {
  return fp8_fail(&c->error, FP8D_UNSUPPORTED, "%s: it is a directory", c->arguments[0]);
}

fp8d_status cli_compare_models(cli *c) {
  return fp8_fail(&c->error, FP8D_UNSUPPORTED, "an input is a directory");
}
