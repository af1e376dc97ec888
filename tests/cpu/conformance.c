/* The case list on what the plain runs of it leave out: the emulated tier, and every tier with
 * streaming and threads forced on small tensors. */
#include "conformance/conformance.h"
#include "tests/cpu/support.h"

START_TEST(cases_pass_with_streaming_and_threads) {
  const rig engine = rig_open(eager_tuning(_i, 3), 0);
  const fp8_target target = {.run = rig_run, .context = engine.link};
  const fp8_conformance_options options = {
      .level = test_full() ? FP8_LEVEL_STANDARD : FP8_LEVEL_QUICK, .seed = 7 + _i};
  ASSERT_OK(fp8_conformance_check(&target, &options, &test_error));
  rig_close(engine);
}
END_TEST

TEST_CASES(conformance) {
  /* The portable tier never streams, and shares its threading with the others. */
  const int first = tier_count() > 1 ? 1 : 0;
  tcase_add_loop_test(cases, cases_pass_with_streaming_and_threads, first, tier_count());
}
