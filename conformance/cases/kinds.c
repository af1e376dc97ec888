/* Makes the fixture of a case, with the builder of its kind. */
#include "conformance/cases/builders.h"

fp8d_status conf_fixture_build(conf_fixture *fixture, const conf_case *spec, fp8d_error *error) {
  static void (*const builders[CONF_CASE_KINDS])(conf_fixture *) = {
#define X(kind, name) [kind] = conf_build_##name,
      CONF_BUILDERS(X)
#undef X
  };
  ref_prepare();
  fp8_arena_reset(&fixture->arena);
  *fixture = (conf_fixture){.arena = fixture->arena, .spec = *spec, .random = spec->seed};
  if (setjmp(fixture->out_of_memory)) return fp8_fail_memory(error);
  conf_new_vector(fixture, FP8D_U8, 0); /* takes index 0, which stands for none */
  builders[spec->kind](fixture);
  return FP8D_OK;
}
