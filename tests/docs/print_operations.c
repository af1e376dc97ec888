/* Prints docs/operations.md from the tables of operations and of parameters. */
#include <stdio.h>

#include "core/ops.h"

static const char INTRODUCTION[] =
    "# Operations\n\n"
    "<!-- Do not edit. After a change to core/op_table.c or core/parameters.h, run:\n"
    "     cmake --build build --target operations_page -->\n\n"
    "This page lists what each operation takes. In Python, an operation looks like this:\n\n"
    "```python test\n"
    "import numpy as np\n\n"
    "import fp8d\n\n"
    "x, amax = np.float32([[1, -3], [2, 0]]), np.zeros((2, 1), np.float32)\n"
    "fp8d.connect().run(fp8d.op(\"amax\", x=[x], amax=[amax], tile=\"row\"))\n"
    "assert amax.tolist() == [[3], [2]]\n"
    "```\n\n"
    "An operation works on the n tensors of its list `x`. The names below are those of\n"
    "`fp8d.op` in Python. In C, a list or parameter is a field of `fp8d_op`, the kind `amax` is\n"
    "`FP8D_OP_AMAX`, and the option `pow2` is `FP8D_POW2`. [fp8d.h](../include/fp8d.h) describes\n"
    "the options and the special cases, and [numerics.md](numerics.md) defines every result.\n\n"
    "An operation refuses a parameter or option that is not listed for it, or that its other\n"
    "fields leave without effect. A needed parameter may be left out only where it has no effect.\n"
    "In C and on the wire, 0 leaves a parameter out, except `lr` and `beta1`, where it is a "
    "value.\n"
    "A plan can change the parameters marked \\* between its runs.\n\n"
    "A needed list may be left out only where the description says so.\n"
    "The list `flag` becomes 1 on Inf or NaN, and the caller zeroes it. An operation does nothing\n"
    "if its `skip` is not 0. Outputs must not overlap the operation's other operands, except as\n"
    "noted. The dtype `none` is an entry that is left out: None, or a zeroed descriptor.\n";

typedef struct term {
  const char *name, *meaning;
} term;

static const term FORMS[] = {
    [FP8_FORM_LIKE_X] = {"like x", "n tensors with as many elements as x's, and the same shape "
                                   "unless one is flat"},
    [FP8_FORM_TILED] = {"tiled", "n tensors of x's scale shape, or shards of them that cover the "
                                 "tiles that x touches; with one scale a tensor, as scalars"},
    [FP8_FORM_SCALARS] =
        {"scalars",
         "n tensors of one element, or one of n; if it is only read or "
         "raised, also one element for all. An element of `numbering` is an `fp8d_numbering`"},
    [FP8_FORM_PACKED] = {"packed", "one tensor of n elements; if it is added to, also n tensors of "
                                   "one. An element of `stats` is an `fp8d_stats`"},
    [FP8_FORM_ONE] = {"one", "one tensor of one element"},
    [FP8_FORM_TRANSPOSED] = {"transposed", "n tensors of x's whole shape, with the last two "
                                           "dimensions swapped"},
    [FP8_FORM_TRANSPOSED_TILED] = {"transposed tiled", "the same for x's scale shape"},
    [FP8_FORM_SLOTS] = {"slots", "one element for each column of x"},
    [FP8_FORM_GROUPS] = {"groups", "n tensors with an element for every 32 that x holds"},
    [FP8_FORM_SWIZZLED] = {"swizzled", "n flat tensors, with room for x in the swizzled order"},
    [FP8_FORM_BY_STATE] = {"resident", "names of resident tensors"}};
_Static_assert(sizeof FORMS / sizeof *FORMS == FP8_FORM_BY_STATE + 1, "a form has no words");

static const term ACCESSES[] = {
    [FP8_READ] = {"read", "it stays as it is"},
    [FP8_WRITE] = {"written", "its old values do not matter"},
    [FP8_UPDATE] = {"updated", "it is read, then written"},
    [FP8_RAISE] = {"raised", "it keeps the larger of its old value and the new one"},
    [FP8_ADD] = {"added to", "the result is added to its old value"}};

static void print_terms(const char *heading, const term *terms, size_t count) {
  printf("\n| %s | meaning |\n|---|---|\n", heading);
  for (size_t i = 0; i < count; i++)
    if (terms[i].name) printf("| %s | %s |\n", terms[i].name, terms[i].meaning);
}

static void print_dtypes(uint64_t dtypes) {
  if (dtypes >> 63) { /* no dtype has that number, so only "any" has the bit */
    printf(" any");
    return;
  }
  const char *separator = " ";
  for (int dtype = 1; dtype < 63; dtype++) {
    if (!(dtypes >> dtype & 1)) continue;
    printf("%s%s", separator, fp8d_dtype_name(dtype));
    separator = ", ";
  }
  if (dtypes & 1) printf(", none");
}

static void print_lists(const fp8_op_info *info) {
  if (info->operand_count)
    printf("\n| list | needed | form | dtypes | access |\n|---|---|---|---|---|\n");
  for (size_t i = 0; i < info->operand_count; i++) {
    const fp8_operand *list = &info->operands[i];
    if (list->internal) continue;
    const bool is_names = list->form == FP8_FORM_BY_STATE;
    printf("| `%s` | %s | %s |", fp8_role_name(list->role), list->optional ? "no" : "yes",
           FORMS[list->form].name);
    print_dtypes(list->dtypes);
    printf(" | %s%s%s |\n", is_names ? "as above" : ACCESSES[list->access].name,
           list->cleared ? ", from 0 unless `accumulate`" : "",
           list->role == FP8_OUT && info->out_may_be_x ? "; may be x itself" : "");
  }
}

static void print_settings(const char *label, fp8_settings settings) {
  if (!settings) return;
  printf("\n%s:", label);
  for (; settings; settings &= settings - 1) {
    const int bit = __builtin_ctzll(settings);
    const bool is_scalar = bit >= 32 && fp8_parameter_table[bit - 32].is_scalar;
    printf(" `%s`%s%s", fp8_setting_name(settings), is_scalar ? "\\*" : "",
           settings & (settings - 1) ? "," : ".\n");
  }
}

int main(void) {
  fputs(INTRODUCTION, stdout);
  print_terms("form", FORMS, sizeof FORMS / sizeof *FORMS);
  print_terms("access", ACCESSES, sizeof ACCESSES / sizeof *ACCESSES);
  for (int kind = 0; kind < FP8_KIND_LIMIT; kind++) {
    const fp8_op_info *info = fp8_op_info_of(kind);
    if (!info) continue;
    printf("\n## %s\n\n%s\n", info->name, info->summary);
    print_lists(info);
    const fp8_settings needed = fp8_settings_needed(kind), options = UINT32_MAX;
    const fp8_settings optional = fp8_settings_taken(kind, ~needed);
    print_settings("Needed parameters", needed);
    print_settings("Optional parameters", optional & ~options);
    print_settings("Options", optional & options);
  }
  return 0;
}
