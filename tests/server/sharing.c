/* Shared and staged memory on the local transport. */
#include <pthread.h>
#include <stdlib.h>
#include <sys/resource.h>

#include "work.h"

static void *fill(void *data, size_t size, uint64_t seed) {
  for (size_t i = 0; i < size / 8; i++) {
    const uint64_t finite_floats = test_random(&seed) & 0xBFFFBFFFBFFFBFFF;
    memcpy((char *)data + 8 * i, &finite_floats, 8);
  }
  return data;
}

START_TEST(shared_memory_is_pinned_once_and_never_staged) {
  enum { SIZE = 4 << 20 };
  start_faulty_server();
  fp8d_client *client = connect_server();
  char *data = fill(shared_bytes(client, 2 * SIZE), SIZE, 1);
  for (int i = 0; i < 3; i++) ASSERT_OK(copy_bytes(client, data + SIZE, data, SIZE));
  ck_assert(!memcmp(data, data + SIZE, SIZE));
  fp8d_free(client, data);
  ck_assert_double_eq(test_daemon_metric(&server, "fp8d_regions"), 0);
  fp8d_close(client);
  test_daemon_stop(&server);
  ck_assert_str_eq(strchr(strstr(server.process.out, "is ready"), '\n'), "\n[pin 8388608][unpin]");
}
END_TEST

START_TEST(many_allocations_take_few_descriptors_and_come_zeroed) {
  enum { COUNT = 1000 };
  START_SERVER(NULL);
  ck_assert_int_eq(setrlimit(RLIMIT_NOFILE, &(struct rlimit){64, 64}), 0);
  fp8d_client *client = connect_server();
  static char *blocks[COUNT];
  uint64_t seed = 3;
  for (int round = 0; round < 3 * COUNT; round++) {
    const int i = (int)(test_random(&seed) % COUNT);
    const size_t size = i % 8 ? 2 + test_random(&seed) % 5000 : 200000;
    if (blocks[i]) ck_assert_int_eq(*blocks[i], (char)i);
    fp8d_free(client, blocks[i]);
    char *block = blocks[i] = shared_bytes(client, size);
    ck_assert((uintptr_t)block % 64 == 0 && !*block && !memcmp(block, block + 1, size - 1));
    memset(block + 1, i, size - 1);
    ASSERT_OK(copy_bytes(client, block, block + size - 1, 1));
  }
  for (int i = 0; i < COUNT; i++) fp8d_free(client, blocks[i]);
  ck_assert_double_eq(test_daemon_metric(&server, "fp8d_regions"), 1);
  ck_assert_mem_eq(shared_bytes(client, 4), "\0\0\0", 4);
  void *data;
  ASSERT_FAILS(fp8d_alloc(client, FP8D_HOST, (size_t)1 << 46, &data, &test_error), FP8D_NO_MEMORY,
               "shared memory");
  fp8d_close(client);
  test_daemon_stop(&server);
}
END_TEST

enum { ROWS = 3000, COLS = 4099, ELEMENTS = ROWS * COLS };

static void quantize_large(fp8d_client *client, void *input, void *codes, void *scales,
                           fp8d_tile tile) {
  const fp8d_tensor x = {FP8D_BF16, 2, .shape = {ROWS, COLS}, .data = input};
  const fp8d_tensor out = {FP8D_E4M3FN, 2, .shape = {ROWS, COLS}, .data = codes};
  fp8d_tensor scale = {FP8D_F32, .data = scales};
  fp8_scale_shape(&x, tile, &scale);
  const fp8d_op op = FP8D_OP(FP8D_OP_QUANTIZE, .x = {&x, 1}, .out = {&out, 1},
                             .scale_inv = {&scale, 1}, .tile = tile);
  ASSERT_OK(fp8d_run(client, &op, 1, NULL, &test_error));
}

/* The daemon's limit leaves room for the shared input and far less than the rest of the call. */
START_TEST(a_large_call_passes_through_bounded_staging) {
  const fp8d_tile tiles[] = {FP8D_TILE_ROW, FP8D_TILE_COLUMN};
  START_SERVER("--max-shared", "62M");
  fp8d_client *client = connect_server();
  const size_t output_bytes = ELEMENTS + COLS * sizeof(float);
  char *shared = shared_bytes(client, 2 * ELEMENTS + output_bytes);
  char *expected = fill(shared, 2 * ELEMENTS, 7) + 2 * ELEMENTS;
  char *input = memcpy(malloc(2 * ELEMENTS), shared, 2 * ELEMENTS);
  char *output = calloc(1, output_bytes);
  quantize_large(client, shared, expected, expected + ELEMENTS, tiles[_i]);
  quantize_large(client, input, output, output + ELEMENTS, tiles[_i]);
  ck_assert(!memcmp(output, expected, output_bytes) && expected[ELEMENTS + 3]);
  free(input);
  free(output);
  fp8d_close(client);
  test_daemon_stop(&server);
}
END_TEST

START_TEST(a_large_call_on_state_is_staged_whole) {
  enum { SIZE = 24 << 20 };
  START_SERVER(NULL);
  fp8d_client *client = connect_server();
  static char written[SIZE];
  static char read[SIZE];
  const fp8d_tensor x = fp8_vector(FP8D_U8, SIZE, fill(written, SIZE, 9));
  const fp8d_tensor out = fp8_vector(FP8D_U8, SIZE, read);
  assert_serves(client);
  ASSERT_OK(on_resident(client, FP8D_OP(FP8D_OP_CREATE), FP8_OUT, "w", SIZE));
  ASSERT_OK(on_resident(client, FP8D_OP(FP8D_OP_WRITE, .x = {&x, 1}), FP8_OUT, "w", 0));
  ASSERT_OK(on_resident(client, FP8D_OP(FP8D_OP_READ, .out = {&out, 1}), FP8_X, "w", 0));
  ck_assert(!memcmp(x.data, out.data, SIZE));
  ck_assert_double_eq(test_daemon_metric(&server, "fp8d_regions"), 1);
  fp8d_close(client);
  test_daemon_stop(&server);
}
END_TEST

/* Returns NULL if all went well. */
static void *copy_at_random(void *argument) {
  enum { LARGEST = 1 << 20 };
  uint64_t seed = *(uint64_t *)argument;
  fp8d_client *client;
  void *shared;
  if (fp8d_connect("local", TEST_PATIENTLY, &client, NULL) ||
      fp8d_alloc(client, FP8D_HOST, LARGEST, &shared, NULL))
    return argument;
  char *own = malloc(LARGEST);
  bool right = true;
  for (int i = 0; right && i < 150; i++) {
    const size_t size = test_random(&seed) % (i % 10 ? 2000 : LARGEST);
    fill(i % 2 ? own : shared, size, seed);
    right = copy_bytes(client, i % 2 ? shared : own, i % 2 ? own : shared, size) == FP8D_OK &&
            !memcmp(own, shared, size);
  }
  free(own);
  fp8d_close(client);
  return right ? NULL : argument;
}

START_TEST(many_clients_get_their_own_answers) {
  enum { CLIENTS = 16 };
  START_SERVER(NULL);
  pthread_t threads[CLIENTS];
  uint64_t seeds[CLIENTS];
  for (int i = 0; i < CLIENTS; i++) {
    seeds[i] = (uint64_t)i << 32;
    ck_assert_int_eq(pthread_create(&threads[i], NULL, copy_at_random, &seeds[i]), 0);
  }
  for (int i = 0; i < CLIENTS; i++) {
    void *failed;
    pthread_join(threads[i], &failed);
    ck_assert_ptr_null(failed);
  }
  await_idle();
  test_daemon_stop(&server);
}
END_TEST

TEST_CASES(sharing) {
  tcase_add_test(cases, shared_memory_is_pinned_once_and_never_staged);
  tcase_add_test(cases, many_allocations_take_few_descriptors_and_come_zeroed);
  tcase_add_loop_test(cases, a_large_call_passes_through_bounded_staging, 0, 2);
  tcase_add_test(cases, a_large_call_on_state_is_staged_whole);
  tcase_add_test(cases, many_clients_get_their_own_answers);
}
