#include "conformance/reference/dialects.h"

#include <stddef.h>

/* Those of Transformer Engine and DeepSeek are read from their kernels, which need a GPU. The
 * others are tested against the libraries. */
const ref_dialect ref_dialects[] = {
    {"transformer-engine", .plain = "inf-scale-one,inf-saturates",
     .mx = "mx-product,mx-least-one,nan-skipped,inf-spreads,inf-saturates", .given = "",
     .update = "", .adam = "betas-f32"},
    {"transformer-engine-blockwise",
     .plain = "inf-scale-one,inf-saturates,scale-capped-by-dtype,pow2"},
    {"torchao", .plain = "amax-floor=1e-12,inf-spreads,nan-spreads",
     .mx = "mx-floor,mx-least-normal,inf-spreads,inf-saturates",
     .nv = "amax-over-m,nv-over-inverse,nv-clamped,nv-quotient,zero-tile-unguarded,uncapped-scale,"
           "inf-spreads,nan-spreads",
     .given = ""},
    {"torchao-rceil", .mx = "mx-log2,mx-least-one,inf-spreads,inf-saturates"},
    {"torchao-inference",
     .plain = "amax-over-m,scale-input-dtype,divides,zero-tile-unguarded,inf-spreads,nan-spreads"},
    {"compressed-tensors",
     .plain = "amax-over-m,scale-input-dtype,divides,twice-input-dtype,adds-zero,"
              "vanished-scale-epsilon,inf-spreads,nan-spreads",
     .mx = "mx-three-quarters,adds-zero"},
    {"deepseek", .plain = "amax-floor=1e-4,amax-over-m,divides,inf-spreads"},
    {NULL}};

const char *ref_dialect_list(const ref_dialect *dialect, ref_scope scope) {
  switch (scope) {
  case REF_IN_PLAIN: return dialect->plain;
  case REF_IN_MX: return dialect->mx;
  case REF_IN_NV: return dialect->nv;
  case REF_IN_GIVEN: return dialect->given;
  case REF_IN_UPDATE: return dialect->update;
  case REF_IN_ADAM: return dialect->adam;
  default: return NULL;
  }
}
