/* The static functions need the queue's lock. Those that drive release it while the transport
 * works. Only the driver changes `in_flight`, so it may read that list without the lock. */
#include "client/lib/queue.h"

#include <stdlib.h>

#include "client/lib/remote/device_calls.h"

void client_queue_init(client_queue *queue, client_transport *transport) {
  *queue = (client_queue){.transport = transport};
  pthread_mutex_init(&queue->lock, NULL);
  engine_condition_init(&queue->moved);
  engine_condition_init(&queue->helper_called);
  TAILQ_INIT(&queue->waiting);
  TAILQ_INIT(&queue->in_flight);
}

void client_queue_destroy(client_queue *queue) {
  pthread_cond_destroy(&queue->helper_called);
  pthread_cond_destroy(&queue->moved);
  pthread_mutex_destroy(&queue->lock);
}

static bool needs_helper(const client_queue *queue) {
  const client_entry *entry = TAILQ_FIRST(&queue->waiting);
  if (entry && !entry->call.is_blocking) return true;
  TAILQ_FOREACH(entry, &queue->in_flight, neighbours) {
    if (entry->call.needs_attention || entry->call.interrupted) return true;
  }
  return false;
}

static bool caller_may_drive(const client_queue *queue) {
  return !queue->is_driven && !needs_helper(queue);
}

static void announce_change(client_queue *queue) {
  if (queue->sleepers) pthread_cond_broadcast(&queue->moved);
  if (queue->has_helper && !queue->is_driven && needs_helper(queue))
    pthread_cond_signal(&queue->helper_called);
}

static void stop_driving(client_queue *queue) {
  queue->is_driven = false;
  announce_change(queue);
}

static void sleep_on(client_queue *queue, int64_t ms) {
  const struct timespec until = fp8_timespec(fp8_now_ns() + ms * 1000000);
  queue->sleepers++;
  pthread_cond_timedwait(&queue->moved, &queue->lock, &until);
  queue->sleepers--;
}

static void add_entry(client_queue *queue, client_entry *entry) {
  entry->stage = CLIENT_WAITING;
  entry->call.id = ++queue->last_id;
  TAILQ_INSERT_TAIL(&queue->waiting, entry, neighbours);
}

static void end_entry(client_queue *queue, client_entry *entry) {
  const client_call *call = &entry->call;
  client_entries *list = entry->stage <= CLIENT_STARTING ? &queue->waiting : &queue->in_flight;
  TAILQ_REMOVE(list, entry, neighbours);
  if (entry->report && !call->error.status)
    *entry->report = call->report;
  else
    free(call->report);
  if (entry->ran_on && !call->error.status) *entry->ran_on = call->ran_on;
  entry->stage = CLIENT_ENDED;
  announce_change(queue);
}

static bool start_call(client_queue *queue, client_call *call, bool may_wait) {
  client_transport *transport = queue->transport;
  if (!may_wait && call->interrupted) return false;
  call->is_done = client_call_check(call, &call->error) != FP8D_OK;
  if (call->is_done) return true;
  if (transport->methods->alloc_device || !client_is_device_call(call))
    return transport->methods->start(transport, call, may_wait);
  if (!may_wait || !TAILQ_EMPTY(&queue->in_flight)) return false;
  fp8d_error error;
  if (client_device_run(transport, &queue->staging, call, &error) != FP8D_OK) call->error = error;
  if (call->is_ordered && call->summary.has[FP8D_DEVICE]) client_queue_tidy_later(queue);
  return call->is_done = true;
}

/* Tries to start the first waiting entry, and returns whether it has. */
static bool start_next(client_queue *queue, bool may_wait) {
  client_entry *entry = TAILQ_FIRST(&queue->waiting);
  entry->stage = CLIENT_STARTING;
  pthread_mutex_unlock(&queue->lock);
  const bool has_started = start_call(queue, &entry->call, may_wait);
  pthread_mutex_lock(&queue->lock);
  if (!has_started) {
    entry->stage = CLIENT_WAITING;
  } else if (entry->call.is_done) {
    end_entry(queue, entry);
  } else {
    TAILQ_REMOVE(&queue->waiting, entry, neighbours);
    TAILQ_INSERT_TAIL(&queue->in_flight, entry, neighbours);
    entry->stage = CLIENT_IN_FLIGHT;
  }
  return has_started;
}

/* Moves the calls in flight on, and ends those that are done. */
static void advance(client_queue *queue, int64_t wait_ms) {
  client_transport *transport = queue->transport;
  client_entry *entry;
  TAILQ_FOREACH(entry, &queue->in_flight, neighbours) {
    const bool may_stop =
        entry->call.deadline_ns || entry->call.cancelled || entry->call.interrupted;
    if (may_stop && entry->stage == CLIENT_IN_FLIGHT && !entry->call.is_done) {
      pthread_mutex_unlock(&queue->lock);
      const fp8d_status why = client_call_check(&entry->call, NULL);
      if (why) transport->methods->stop(transport, &entry->call, why);
      pthread_mutex_lock(&queue->lock);
      if (why) entry->stage = CLIENT_STOPPING;
    }
    if (entry->call.is_done) wait_ms = 0;
  }
  pthread_mutex_unlock(&queue->lock);
  transport->methods->advance(transport, wait_ms);
  pthread_mutex_lock(&queue->lock);
  client_entry *next;
  for (entry = TAILQ_FIRST(&queue->in_flight); entry; entry = next) {
    next = TAILQ_NEXT(entry, neighbours);
    if (entry->call.is_done) end_entry(queue, entry);
  }
}

/* Before a start: the link may have broken meanwhile, or what the call depends on be done. */
static void catch_up(client_queue *queue) {
  if (!TAILQ_EMPTY(&queue->in_flight)) advance(queue, 0);
}

static void drive_for_submitters(client_queue *queue) {
  queue->is_driven = true;
  catch_up(queue);
  while (needs_helper(queue)) {
    const client_entry *next = TAILQ_FIRST(&queue->waiting);
    if (!next || next->call.is_blocking || !start_next(queue, true))
      advance(queue, CLIENT_CHECK_INTERVAL_MS);
  }
  stop_driving(queue);
}

static bool is_unused(const client_queue *queue) {
  return !queue->is_driven && TAILQ_EMPTY(&queue->waiting) && TAILQ_EMPTY(&queue->in_flight);
}

/* A call that comes meanwhile waits for it. */
static void tidy(client_queue *queue) {
  client_transport *transport = queue->transport;
  queue->tidy_ns = fp8_now_ns() + CLIENT_TIDY_NS;
  if (!is_unused(queue)) return;
  queue->is_driven = true;
  queue->tidy_ns = 0; /* a thread that asks meanwhile sets it again */
  bool (*const tidy_also)(void *) = queue->tidy_also;
  void *context = queue->tidy_context;
  pthread_mutex_unlock(&queue->lock);
  bool keeps_more = transport->methods->tidy && transport->methods->tidy(transport, fp8_now_ns());
  if (tidy_also) keeps_more |= tidy_also(context);
  pthread_mutex_lock(&queue->lock);
  if (keeps_more) queue->tidy_ns = fp8_now_ns() + CLIENT_TIDY_NS;
  stop_driving(queue);
}

static void *help(void *argument) {
  client_queue *queue = argument;
  pthread_mutex_lock(&queue->lock);
  while (!queue->is_closing) {
    const struct timespec until = fp8_timespec(queue->tidy_ns);
    if (!queue->is_driven && needs_helper(queue))
      drive_for_submitters(queue);
    else if (!queue->tidy_ns)
      pthread_cond_wait(&queue->helper_called, &queue->lock);
    else if (fp8_now_ns() < queue->tidy_ns)
      pthread_cond_timedwait(&queue->helper_called, &queue->lock, &until);
    else
      tidy(queue);
  }
  pthread_mutex_unlock(&queue->lock);
  return NULL;
}

/* Without a helper, the memory stays until a later call, or until the client is closed. */
static void schedule_tidying(client_queue *queue) {
  if (!queue->has_helper)
    queue->has_helper = engine_thread_start(&queue->helper, help, queue, NULL) == FP8D_OK;
  if (!queue->tidy_ns) {
    queue->tidy_ns = fp8_now_ns() + CLIENT_TIDY_NS;
    pthread_cond_signal(&queue->helper_called);
  }
}

void client_queue_tidy_later(client_queue *queue) {
  if (!queue->transport->methods->tidy) return;
  pthread_mutex_lock(&queue->lock);
  schedule_tidying(queue);
  pthread_mutex_unlock(&queue->lock);
}

void client_queue_tidy_with(client_queue *queue, bool (*tidy_also)(void *context), void *context) {
  pthread_mutex_lock(&queue->lock);
  queue->tidy_also = tidy_also;
  queue->tidy_context = context;
  schedule_tidying(queue);
  pthread_mutex_unlock(&queue->lock);
}

fp8d_status client_queue_enter(client_queue *queue, client_entry *entry) {
  client_call *call = &entry->call;
  call->is_blocking = true;
  pthread_mutex_lock(&queue->lock);
  add_entry(queue, entry);
  while (!call->error.status &&
         (TAILQ_FIRST(&queue->waiting) != entry || !caller_may_drive(queue))) {
    sleep_on(queue, CLIENT_CHECK_INTERVAL_MS);
    pthread_mutex_unlock(&queue->lock);
    client_call_check(call, &call->error);
    pthread_mutex_lock(&queue->lock);
  }
  if (call->error.status)
    end_entry(queue, entry);
  else
    queue->is_driven = true;
  pthread_mutex_unlock(&queue->lock);
  return call->error.status;
}

void client_queue_stay(client_queue *queue, client_entry *entry) {
  entry->call.is_blocking = true;
  pthread_mutex_lock(&queue->lock);
  add_entry(queue, entry);
  TAILQ_REMOVE(&queue->waiting, entry, neighbours);
  TAILQ_INSERT_HEAD(&queue->waiting, entry, neighbours);
  pthread_mutex_unlock(&queue->lock);
}

void client_queue_run(client_queue *queue, client_entry *entry) {
  pthread_mutex_lock(&queue->lock);
  if (entry->call.error.status) end_entry(queue, entry);
  catch_up(queue);
  while (entry->stage != CLIENT_ENDED)
    if (entry->stage != CLIENT_WAITING || !start_next(queue, true))
      advance(queue, CLIENT_CHECK_INTERVAL_MS);
  pthread_mutex_unlock(&queue->lock);
}

void client_queue_leave(client_queue *queue) {
  pthread_mutex_lock(&queue->lock);
  stop_driving(queue);
  pthread_mutex_unlock(&queue->lock);
}

void client_queue_hold(client_queue *queue) {
  client_entry placeholder = {0};
  client_queue_enter(queue, &placeholder);
  pthread_mutex_lock(&queue->lock);
  while (!TAILQ_EMPTY(&queue->in_flight)) advance(queue, CLIENT_CHECK_INTERVAL_MS);
  end_entry(queue, &placeholder);
  pthread_mutex_unlock(&queue->lock);
}

bool client_queue_try_hold(client_queue *queue) {
  pthread_mutex_lock(&queue->lock);
  const bool is_free = is_unused(queue);
  if (is_free) queue->is_driven = true;
  pthread_mutex_unlock(&queue->lock);
  return is_free;
}

void client_queue_drain(client_queue *queue) {
  client_queue_hold(queue);
  pthread_mutex_lock(&queue->lock);
  queue->is_closing = true;
  pthread_cond_signal(&queue->helper_called);
  pthread_mutex_unlock(&queue->lock);
  if (queue->has_helper) pthread_join(queue->helper, NULL);
}

/* For an entry that this thread could not hand over whole. */
static fp8d_status leave_to_helper(client_queue *queue, client_entry *entry, fp8d_error *error) {
  if (queue->has_helper) return FP8D_OK;
  const fp8d_status status = engine_thread_start(&queue->helper, help, queue, error);
  queue->has_helper = status == FP8D_OK;
  if (status == FP8D_OK) return FP8D_OK;
  if (entry->stage == CLIENT_WAITING) {
    TAILQ_REMOVE(&queue->waiting, entry, neighbours);
    return status;
  }
  drive_for_submitters(queue);
  return FP8D_OK;
}

fp8d_status client_queue_submit(client_queue *queue, client_entry *entry, fp8d_error *error) {
  pthread_mutex_lock(&queue->lock);
  const bool is_next = TAILQ_EMPTY(&queue->waiting) && caller_may_drive(queue);
  add_entry(queue, entry);
  if (is_next) {
    queue->is_driven = true;
    catch_up(queue);
    start_next(queue, false);
    queue->is_driven = false;
  }
  const bool is_handed_over = entry->stage != CLIENT_WAITING && !needs_helper(queue);
  const fp8d_status status = is_handed_over ? FP8D_OK : leave_to_helper(queue, entry, error);
  announce_change(queue);
  pthread_mutex_unlock(&queue->lock);
  return status;
}

bool client_queue_poll(client_queue *queue, client_entry *entry, int64_t timeout_ms) {
  const int64_t until_ns = fp8_now_ns() + timeout_ms * 1000000;
  pthread_mutex_lock(&queue->lock);
  for (int64_t left_ms = timeout_ms; entry->stage != CLIENT_ENDED;) {
    const int64_t wait_ms = fp8_min(left_ms, CLIENT_CHECK_INTERVAL_MS);
    if (entry->stage == CLIENT_WAITING &&
        client_call_check_quickly(&entry->call, &entry->call.error)) {
      end_entry(queue, entry);
    } else if (entry->stage >= CLIENT_IN_FLIGHT && caller_may_drive(queue)) {
      queue->is_driven = true;
      advance(queue, wait_ms);
      stop_driving(queue);
    } else if (wait_ms) {
      sleep_on(queue, wait_ms);
    }
    if (left_ms == 0) break;
    left_ms = fp8_max(fp8_ceil_div(until_ns - fp8_now_ns(), 1000000), 0);
  }
  const bool has_ended = entry->stage == CLIENT_ENDED;
  pthread_mutex_unlock(&queue->lock);
  return has_ended;
}

void client_queue_cancel(client_queue *queue, atomic_bool *cancelled) {
  pthread_mutex_lock(&queue->lock);
  *cancelled = true;
  if (caller_may_drive(queue)) {
    queue->is_driven = true;
    catch_up(queue);
    stop_driving(queue);
  }
  pthread_mutex_unlock(&queue->lock);
}
