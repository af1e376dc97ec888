/* The scheduler, on a CPU back end whose launches the test lets through one at a time. */
#include <semaphore.h>
#include <stdatomic.h>

#include "core/clock.h"
#include "cpu/cpu.h"
#include "engine/engine.h"
#include "tests/support/batch.h"

enum { LARGE = 8 << 20, MEDIUM = 100000 };

static engine_instance *engine;
static const fp8_backend_methods *real;
static sem_t arrived, allowed, ended;
static atomic_bool stepping;
static atomic_int order;

typedef struct client {
  engine_link *link;
  engine_job job;
  fp8d_op op;
  fp8d_tensor x, out, flag;
  float *data, *results;
  int32_t raised;
  atomic_int place; /* among those that have ended, from 1 */
} client;

static fp8d_status gated_launch(fp8_backend *backend, int lane, const fp8_task *tasks, size_t count,
                                fp8d_error *error) {
  if (stepping) {
    sem_post(&arrived);
    sem_wait(&allowed);
  }
  return real->launch(backend, lane, tasks, count, error);
}

/* As memory that another tenant has just freed. The system's own would mostly be zeros. */
static fp8d_status dirty_alloc(fp8_backend *backend, size_t bytes, void **data, fp8d_error *error) {
  FP8_TRY(real->alloc(backend, bytes, data, error));
  memset(*data, 0xAB, bytes);
  return FP8D_OK;
}

static void open_engine(void) {
  static fp8_backend_methods gated;
  engine_options options = {.device = "cpu", .resident = {1 << 20}, .scratch_limit = 1 << 20};
  ASSERT_OK(cpu_open(1, &options.cpu, &test_error));
  real = options.cpu->methods;
  gated = *real;
  gated.launch = gated_launch;
  gated.alloc = dirty_alloc;
  options.cpu->methods = &gated;
  options.cpu->round_bytes = 8 << 20;
  sem_init(&arrived, 0, 0);
  sem_init(&allowed, 0, 0);
  sem_init(&ended, 0, 0);
  stepping = true;
  ASSERT_OK(engine_open(&options, &engine, &test_error));
}

static void close_engine(void) { engine_close(engine); }

static void note_end(engine_job *job) {
  ((client *)job->context)->place = ++order;
  sem_post(&ended);
}

/* Doubles `elements` ones, in place or not. */
static void prepare(client *self, const char *tenant, int64_t elements, bool in_place) {
  *self = (client){.data = calloc(2 * (size_t)elements, sizeof(float))};
  for (int64_t i = 0; i < elements; i++) self->data[i] = 1;
  self->results = in_place ? self->data : self->data + elements;
  self->x = HOST(F32, self->data, elements);
  self->out = HOST(F32, self->results, elements);
  self->flag = HOST(I32, &self->raised, 1);
  self->op =
      OP(SCALE, .x = {&self->x, 1}, .out = {&self->out, 1}, .flag = {&self->flag, 1}, .factor = 2);
  self->job = (engine_job){&self->op, 1, .done = note_end, .context = self};
  ASSERT_OK(engine_link_open(engine, tenant, &self->link, &test_error));
}

static void submit(client *self) { engine_job_submit(self->link, &self->job); }

static void start_first_launch(client *self) {
  submit(self);
  sem_wait(&arrived);
}

static void let_all_end(int jobs) {
  stepping = false;
  sem_post(&allowed);
  while (jobs--) sem_wait(&ended);
}

static void finish(client *self, fp8d_status status, float last_result) {
  ck_assert_int_eq(self->job.error.status, status);
  ck_assert_float_eq(self->results[self->x.shape[0] - 1], last_result);
  engine_link_close(self->link);
  free(self->data);
}

START_TEST(waiting_batches_share_a_launch_but_no_result) {
  client clients[5];
  for (int i = 0; i < 5; i++) prepare(&clients[i], i % 2 ? "odd" : "even", MEDIUM, false);
  clients[2].data[7] = 1.0F / 0.0F;
  clients[3].out.shape[0]--;
  start_first_launch(&clients[0]);
  for (int i = 1; i < 5; i++) submit(&clients[i]);
  let_all_end(5);
  engine_counters counters;
  engine_read_counters(engine, &counters);
  ck_assert_uint_eq(counters.launch_batches.count, 2);
  ck_assert_uint_eq(counters.launch_batches.sum, 4);
  ck_assert(counters.overflows == 1 && counters.failed == 1 && counters.waiting == 0);
  for (int i = 0; i < 5; i++) {
    ck_assert_int_eq(clients[i].raised, i == 2);
    finish(&clients[i], i == 3 ? FP8D_INVALID : FP8D_OK, i == 3 ? 0 : 2);
  }
}
END_TEST

START_TEST(a_small_batch_passes_a_large_one_of_another_link_only) {
  client large;
  client behind;
  client other;
  prepare(&large, "t", LARGE, false);
  prepare(&behind, "t", 4, false);
  prepare(&other, "t", MEDIUM, false);
  start_first_launch(&large);
  engine_job_submit(large.link, &behind.job);
  submit(&other);
  let_all_end(3);
  ck_assert(other.place == 1 && large.place == 2 && behind.place == 3);
  finish(&large, FP8D_OK, 2);
  finish(&behind, FP8D_OK, 2);
  finish(&other, FP8D_OK, 2);
}
END_TEST

START_TEST(a_tenant_with_many_links_gets_one_share) {
  client crowd[4];
  client single;
  for (int i = 0; i < 4; i++) prepare(&crowd[i], "crowd", LARGE / 2, false);
  prepare(&single, "single", LARGE, false);
  start_first_launch(&crowd[0]);
  for (int i = 1; i < 4; i++) submit(&crowd[i]);
  submit(&single);
  let_all_end(5);
  /* With a share for each link, the job that is twice as long would end last. */
  ck_assert_int_eq(single.place, 1);
  for (int i = 0; i < 4; i++) finish(&crowd[i], FP8D_OK, 2);
  finish(&single, FP8D_OK, 2);
}
END_TEST

START_TEST(cancelling_stops_all_but_a_change_that_has_begun) {
  const bool in_place = _i;
  client running;
  client queued;
  client late;
  prepare(&running, "t", LARGE, in_place);
  prepare(&queued, "t", MEDIUM, true);
  prepare(&late, "t", MEDIUM, true);
  start_first_launch(&running);
  submit(&queued);
  late.job.deadline_ns = fp8_now_ns();
  engine_job_submit(queued.link, &late.job);
  engine_job_stop(running.link, &running.job, FP8D_CANCELLED);
  engine_job_stop(queued.link, &queued.job, FP8D_CANCELLED);
  let_all_end(3);
  ck_assert(in_place || running.job.error.outcome == FP8D_OUTCOME_UNKNOWN);
  ck_assert(queued.job.error.outcome == FP8D_NOT_RUN && late.job.error.outcome == FP8D_NOT_RUN);
  finish(&running, in_place ? FP8D_OK : FP8D_CANCELLED, in_place ? 2 : 0);
  finish(&queued, FP8D_CANCELLED, 1);
  finish(&late, FP8D_DEADLINE, 1);
}
END_TEST

/* Planning asks for its memory first, so this holds up the thread that plans. */
static fp8d_status reserve_when_allowed(void *context, uint64_t bytes, fp8d_error *error) {
  (void)context, (void)bytes, (void)error;
  sem_post(&arrived);
  sem_wait(&allowed);
  sem_post(&allowed);
  return FP8D_OK;
}

START_TEST(planning_a_long_list_holds_up_no_other_link) {
  enum { TENSORS = 1000 };
  static fp8d_tensor list[TENSORS];
  static char names[TENSORS][8];
  static float values[TENSORS];
  stepping = false;
  client planner;
  client others[2];
  prepare(&planner, "t", 1, false);
  for (int i = 0; i < TENSORS; i++) {
    snprintf(names[i], sizeof names[i], "%d", i);
    list[i] = _i ? NEW(U8, names[i], 1) : HOST(F32, &values[i], 1);
  }
  planner.op = _i ? OP(CREATE, .out = {list, TENSORS}) : OP(ZERO, .x = {list, TENSORS});
  planner.job.reserve = reserve_when_allowed;
  submit(&planner);
  sem_wait(&arrived);
  for (int i = 0; i < 2; i++) {
    prepare(&others[i], i ? "t" : "other", MEDIUM, false);
    submit(&others[i]);
    sem_wait(&ended);
    finish(&others[i], FP8D_OK, 2);
  }
  let_all_end(1);
  finish(&planner, FP8D_OK, 0);
}
END_TEST

static fp8d_status run_as(const char *tenant, fp8d_op op) {
  engine_link *link;
  ASSERT_OK(engine_link_open(engine, tenant, &link, &test_error));
  engine_job job = {&op, 1};
  engine_job_run(link, &job);
  engine_link_close(link);
  test_error = job.error;
  return job.error.status;
}

START_TEST(tenants_have_their_own_names_limits_and_clean_memory) {
  enum { SIZE = 600000 };
  static uint8_t bytes[SIZE];
  stepping = false;
  const fp8d_op create = OP(CREATE, .out = LIST(NEW(U8, "w", SIZE)));
  memset(bytes, 0xAB, SIZE);
  ASSERT_OK(run_as("a", create));
  ASSERT_OK(run_as("a", OP(WRITE, .x = LIST(HOST(U8, bytes, SIZE)), .out = LIST(NAMED("w")))));
  ASSERT_FAILS(run_as("a", OP(CLONE, .x = LIST(NAMED("w")), .out = LIST(NAMED("v")))), FP8D_LIMIT,
               "1048576 resident bytes per tenant");
  ASSERT_FAILS(run_as("b", OP(FREE, .x = LIST(NAMED("w")))), FP8D_NOT_FOUND, "'w'");
  ASSERT_OK(run_as("a", OP(FREE, .x = LIST(NAMED("w")))));
  ASSERT_OK(run_as("b", create));
  ASSERT_OK(run_as("b", OP(READ, .x = LIST(NAMED("w")), .out = LIST(HOST(U8, bytes, SIZE)))));
  ck_assert_ptr_null(memchr(bytes, 0xAB, SIZE));
  ASSERT_FAILS(
      run_as("b", OP(ZERO, .x = LIST((fp8d_tensor){FP8D_F32, 1, FP8D_TEMP, .shape = {SIZE}}))),
      FP8D_LIMIT, "bytes of temporaries");
}
END_TEST

START_TEST(only_names_that_outlast_their_batch_count) {
  /* With its name, it fills the limit to the byte. */
  const fp8d_op create = OP(CREATE, .out = LIST(NEW(U8, "w", (1 << 20) - 1025)));
  const fp8d_op ops[] = {OP(BITCAST, .x = LIST(NAMED("w")), .out = LIST(NAMED("v"))),
                         OP(FREE, .x = LIST(NAMED("w")))};
  stepping = false;
  ASSERT_OK(run_as("a", create));
  ASSERT_FAILS(run_as("a", ops[0]), FP8D_LIMIT, "resident bytes per tenant");
  engine_link *link;
  ASSERT_OK(engine_link_open(engine, "a", &link, &test_error));
  ASSERT_OK(engine_job_run(link, &(engine_job){ops, 2}));
  engine_link_close(link);
  ASSERT_OK(run_as("a", OP(FREE, .x = LIST(NAMED("v")))));
  ASSERT_OK(run_as("a", create));
}
END_TEST

TEST_CASES(scheduler) {
  tcase_add_checked_fixture(cases, open_engine, close_engine);
  tcase_add_test(cases, waiting_batches_share_a_launch_but_no_result);
  tcase_add_test(cases, a_small_batch_passes_a_large_one_of_another_link_only);
  tcase_add_test(cases, a_tenant_with_many_links_gets_one_share);
  tcase_add_loop_test(cases, cancelling_stops_all_but_a_change_that_has_begun, 0, 2);
  tcase_add_loop_test(cases, planning_a_long_list_holds_up_no_other_link, 0, 2);
  tcase_add_test(cases, only_names_that_outlast_their_batch_count);
  tcase_add_test(cases, tenants_have_their_own_names_limits_and_clean_memory);
}
