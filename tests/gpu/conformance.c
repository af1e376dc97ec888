/* The conformance cases on the GPU, with device tensors and with host tensors. */
#include "tests/gpu/support.h"

/* Each part is a process. The simulator needs several, to stay within a test's time limit; on a
 * real GPU each would pay for a context and for loading the kernels. */
#ifdef SIMULATED_GPU
enum { PARTS = 4 };
#else
enum { PARTS = 1 };
#endif

static void check_part(fp8d_place place, int part) {
  fp8d_client *client = gpu_connect("embedded", "cuda:0");
  gpu_assert_conformance(client, place, NULL, part, PARTS);
  fp8d_close(client);
}

START_TEST(device_tensors_conform) { check_part(FP8D_DEVICE, _i); }
END_TEST

START_TEST(host_tensors_conform) { check_part(FP8D_HOST, _i); }
END_TEST

TEST_CASES(conformance_device) {
  if (gpu_present("conformance_device"))
    tcase_add_loop_test(cases, device_tensors_conform, 0, PARTS);
}

TEST_CASES(conformance_host) {
  if (gpu_present("conformance_host")) tcase_add_loop_test(cases, host_tensors_conform, 0, PARTS);
}
