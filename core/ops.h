/* The table of operations: which lists each takes, in what form, and whether it writes them.
 * Validation, the codec, staging and cutting all work from this table, not from the kind.
 * parameters.h says which parameters and options each takes. */
#pragma once

#include "core/arena.h"
#include "core/parameters.h"
#include "core/rules.h"
#include "core/tensor.h"
#include "core/updates.h"

/* The lists of fp8d_op. A role's number on the wire is its position here plus 1: append only. */
/* clang-format off */
#define FP8_ROLES(R)                                                                               \
  R(X, x) R(OUT, out) R(SCALE, scale) R(SCALE_INV, scale_inv) R(SCALE_OUT, scale_out)              \
  R(AMAX, amax) R(FLAG, flag) R(SKIP, skip) R(STATS, stats) R(TRANSPOSED, transposed)              \
  R(UNSCALE, unscale) R(TOTAL, total) R(EACH, each) R(SUM, sum) R(COUNTS, counts)                  \
  R(MAXIMA, maxima) R(GRAD, grad) R(M, m) R(V, v) R(STEP, step)                                    \
  R(TRANSPOSED_SCALE_INV, transposed_scale_inv) R(WEIGHT, weight) R(LR_TENSOR, lr_tensor)          \
  R(REMAINDER, remainder) R(M_SCALE_INV, m_scale_inv) R(V_SCALE_INV, v_scale_inv) R(SEED, seed)    \
  R(NUMBERING, numbering) R(GLOBAL_AMAX, global_amax) R(GLOBAL_SCALE_INV, global_scale_inv)        \
  R(SWIZZLED, swizzled)
/* clang-format on */

typedef enum fp8_role {
#define FP8_X(NAME, field) FP8_##NAME,
  FP8_ROLES(FP8_X)
#undef FP8_X
      FP8_ROLE_COUNT
} fp8_role;

#define FP8_MAX_OPS 4096                  /* in a batch */
#define FP8_MAX_TENSORS ((size_t)1 << 21) /* in all lists of a batch */
#define FP8_STATS_FIELDS ((int64_t)(sizeof(fp8d_stats) / sizeof(double)))

/* The forms that fp8d.h describes. */
typedef enum fp8_form {
  FP8_FORM_LIKE_X,
  FP8_FORM_TILED,
  FP8_FORM_SCALARS,
  FP8_FORM_PACKED, /* one element per tensor of x, or one fp8d_stats for FP8_STATS */
  FP8_FORM_ONE,
  FP8_FORM_TRANSPOSED,       /* all of x with the last two dimensions swapped, also for a shard */
  FP8_FORM_TRANSPOSED_TILED, /* likewise for x's scales */
  FP8_FORM_SLOTS,            /* one element per column of x */
  FP8_FORM_GROUPS,           /* one element per FP8_MOMENT_GROUP of x */
  FP8_FORM_SWIZZLED,         /* all of x in the order of core/swizzle.h */
  FP8_FORM_BY_STATE          /* the engine checks it against its resident tensors */
} fp8_form;

/* Bits. RAISE and ADD are ways of writing that let pieces of a tensor be merged afterwards. */
enum {
  FP8_READ = 1,
  FP8_WRITE = 2,
  FP8_UPDATE = FP8_READ | FP8_WRITE,
  FP8_RAISE = FP8_UPDATE | 4, /* to a maximum; several tensors of x may share one */
  FP8_ADD = FP8_UPDATE | 8    /* f64 sums in grain order; fp8d_stats.max_error is raised */
};

typedef struct fp8_operand {
  fp8_role role;
  fp8_form form;
  uint8_t access;
  bool optional;
  uint64_t dtypes; /* bit per dtype; bit 0 allows "none" entries */
  bool cleared;    /* zeroed first, unless the operation has FP8D_ACCUMULATE */
  bool internal;   /* the engine adds it; a caller cannot */
} fp8_operand;

typedef struct fp8_expansion fp8_expansion;

typedef struct fp8_op_info {
  const char *name;
  const char *summary;         /* for docs/operations.md */
  const fp8_operand *operands; /* x comes first in an operation that computes */
  size_t operand_count;
  bool computes;    /* false for operations on the engine's state */
  bool indivisible; /* x is one tensor that is never cut, and runs even if it is empty */
  bool never_cut;   /* x may have several tensors, but each is one task */
  bool out_may_be_x;
  bool keeps_state;  /* it does not compute, and changes no name or resident byte */
  bool stands_alone; /* in its batch */
  void (*narrow)(const fp8d_op *op, fp8_usage *usage); /* which settings this very one ignores */
  fp8d_status (*check)(const fp8d_op *op, fp8d_error *error);  /* what the table cannot say */
  fp8d_status (*expand)(const fp8d_op *op, fp8_expansion *to); /* NULL if always a primitive */
} fp8_op_info;

#define FP8_KIND_LIMIT 69
#define FP8_COMPUTING_KINDS FP8D_OP_CREATE /* the kinds that compute are below this */
extern const fp8_op_info fp8_op_table[FP8_KIND_LIMIT];

/* NULL for a kind that this version lacks. */
static inline const fp8_op_info *fp8_op_info_of(fp8d_op_kind kind) {
  return (uint32_t)kind < FP8_KIND_LIMIT && fp8_op_table[kind].name ? &fp8_op_table[kind] : NULL;
}

const char *fp8_role_name(fp8_role role);

/* NULL if the kind takes no such list. */
const fp8_operand *fp8_operand_of(fp8d_op_kind kind, fp8_role role);

static inline fp8d_list *fp8_op_list(const fp8d_op *op, fp8_role role) {
  static const uint16_t offsets[] = {
#define FP8_X(NAME, field) offsetof(fp8d_op, field),
      FP8_ROLES(FP8_X)
#undef FP8_X
  };
  return (fp8d_list *)((char *)op + offsets[role]);
}

/* The table's access, as the operation's options change it. */
static inline uint8_t fp8_operand_access_by_options(const fp8d_op *op, const fp8_operand *operand) {
  if (operand->role == FP8_STEP && (op->options & FP8D_KEEP_STEP)) return FP8_READ;
  if (operand->role == FP8_OUT && (op->options & FP8D_RECONCILE)) return FP8_UPDATE;
  return operand->access;
}

/* How this very operation uses a list. Without FP8_READ, every byte of it is overwritten, so its
 * old content need not travel; an output that a skip or a shard may leave alone has both bits. */
uint8_t fp8_operand_access(const fp8d_op *op, const fp8_operand *operand);

/* The tile that a tiled operand follows. */
static inline fp8d_tile fp8_operand_tile(const fp8d_op *op, const fp8_operand *operand) {
  return operand->role == FP8_UNSCALE ? op->x_tile : op->tile;
}

/* The elements that each tensor of x has in a packed list. */
static inline int64_t fp8_operand_width(const fp8_operand *operand) {
  if (operand->role == FP8_NUMBERING) return sizeof(fp8d_numbering) / sizeof(int64_t);
  return operand->role == FP8_STATS ? FP8_STATS_FIELDS : 1;
}

/* Whether an entry is passed over: Adam's scales and transposes are for FP8 weights alone. */
static inline bool fp8_operand_ignored(const fp8d_op *op, const fp8_operand *operand,
                                       size_t index) {
  return op->kind == FP8D_OP_ADAM &&
         (operand->form == FP8_FORM_TILED || operand->form == FP8_FORM_TRANSPOSED ||
          operand->form == FP8_FORM_TRANSPOSED_TILED) &&
         !(index < op->out.count && fp8_is_fp8(op->out.tensors[index].dtype));
}

/* The tensor of a nonempty list that belongs to x's tensor `index`; of a packed list, the shard. */
fp8d_tensor fp8_operand_entry(const fp8d_op *op, const fp8_operand *operand, size_t index);

/* The option with which an amax operation finds the amax that scales of this dtype derive from. */
static inline uint32_t fp8_amax_option_for(fp8d_dtype scale_dtype) {
  return scale_dtype == FP8D_F32 ? FP8D_FINITE : FP8D_NAN_IS_INF;
}

/* Whether the operation needs an engine's state: by its kind, a recipe or a resident operand. */
bool fp8_op_uses_state(const fp8d_op *op);

/* For each kind, the most bytes that one operation of a batch has in x. */
typedef struct fp8_input_sizes {
  int64_t bytes[FP8_COMPUTING_KINDS];
} fp8_input_sizes;

/* Of a checked batch that uses no state. */
fp8_input_sizes fp8_input_sizes_of(const fp8d_op *ops, size_t count);

/* Copies operations with their lists and names, but not tensor data. NULL if memory runs out. */
fp8d_op *fp8_ops_copy(const fp8d_op *ops, size_t count, fp8_arena *arena);
