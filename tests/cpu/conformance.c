/* The case list on what the plain runs of it leave out: the test-only tiers, and every tier
 * with streaming and threads forced on small tensors. */
#include "conformance/conformance.h"
#include "tests/cpu/support.h"

START_TEST(cases_pass_with_streaming_and_threads) {
  const rig engine = rig_open(eager_tuning(_i, 3), 0);
  const conf_target target = {.run = rig_run, .context = engine.link};
  const conf_options options = {.level = test_full() ? CONF_LEVEL_STANDARD : CONF_LEVEL_QUICK,
                                .seed = 7 + _i};
  ASSERT_OK(conf_check(&target, &options, &test_error));
  rig_close(engine);
}
END_TEST

TEST_CASES(conformance) {
  /* The portable tier never streams, and shares its threading with the others. */
  const int first = tier_count() > 1 ? 1 : 0;
  tcase_add_loop_test(cases, cases_pass_with_streaming_and_threads, first, tier_count());
}
