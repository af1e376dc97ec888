#include "client/lib/buffers.h"

#include <stdlib.h>
#include <sys/mman.h>
#include <unistd.h>

#include "client/lib/call.h"

/* Each limit is for the whole process. Shared buffers count whether they are idle or not, since a
 * fork copies them. */
#define MOST_IDLE_PRIVATE_BYTES ((size_t)1 << 30)
#define MOST_SHARED_BYTES ((size_t)1 << 30)
#define MOST_IDLE_NS ((int64_t)5 * 1000 * 1000 * 1000)

/* Lists of idle buffers are searched, so they are kept short. */
enum { MOST_IDLE_PRIVATE_BUFFERS = 256, LEAST_SHARED_BYTES = 256 << 10 };

struct fp8d_buffer {
  client_pages pages;
  fp8d_client *client; /* it is one of the holders */
  bool was_shared;     /* it counts as shared, even if a stalled daemon has been cut off from it */
  int64_t idle_since;  /* 0 while it is in use */
  char *copy;          /* for the child, during a fork */
  TAILQ_ENTRY(fp8d_buffer) neighbours;
};

typedef TAILQ_HEAD(buffer_list, fp8d_buffer) buffer_list;

/* The lock also guards each client's `buffers`. It is taken before a queue's lock. */
static struct {
  pthread_mutex_t lock;
  buffer_list idle; /* the one that was released last comes first */
  buffer_list shared_in_use;
  size_t shared_bytes, idle_private_bytes, idle_private_count;
} pool = {PTHREAD_MUTEX_INITIALIZER, TAILQ_HEAD_INITIALIZER(pool.idle),
          TAILQ_HEAD_INITIALIZER(pool.shared_in_use)};

/* ---- The lists. These functions need the lock ------------------------------------------------ */

static void add_idle(fp8d_buffer *buffer) {
  buffer->idle_since = fp8_now_ns();
  TAILQ_INSERT_HEAD(&pool.idle, buffer, neighbours);
  if (buffer->was_shared) return;
  pool.idle_private_bytes += buffer->pages.size;
  pool.idle_private_count++;
}

static void remove_idle(fp8d_buffer *buffer) {
  buffer->idle_since = 0;
  TAILQ_REMOVE(&pool.idle, buffer, neighbours);
  if (buffer->was_shared) return;
  pool.idle_private_bytes -= buffer->pages.size;
  pool.idle_private_count--;
}

static void condemn(fp8d_buffer *idle, buffer_list *condemned) {
  remove_idle(idle);
  if (idle->was_shared) pool.shared_bytes -= idle->pages.size;
  TAILQ_INSERT_TAIL(condemned, idle, neighbours);
}

/* The smallest that fits, if it is at most half as large again. Among equals, the warmest. */
static fp8d_buffer *take_idle(const fp8d_client *client, size_t size, bool shared) {
  fp8d_buffer *best = NULL;
  fp8d_buffer *each;
  TAILQ_FOREACH(each, &pool.idle, neighbours) {
    const size_t has = each->pages.size;
    if (each->client != client || each->was_shared != shared) continue;
    if (has >= size && has <= size + size / 2 && (!best || has < best->pages.size)) best = each;
  }
  if (best) remove_idle(best);
  if (best && shared) TAILQ_INSERT_HEAD(&pool.shared_in_use, best, neighbours);
  return best;
}

static void keep_private_limits(buffer_list *condemned) {
  fp8d_buffer *newer;
  for (fp8d_buffer *each = TAILQ_LAST(&pool.idle, buffer_list);
       pool.idle_private_bytes > MOST_IDLE_PRIVATE_BYTES ||
       pool.idle_private_count > MOST_IDLE_PRIVATE_BUFFERS;
       each = newer) {
    newer = TAILQ_PREV(each, buffer_list, neighbours);
    if (!each->was_shared) condemn(each, condemned);
  }
}

/* Condemns the client's buffers that were idle at `time`, and as many more of its shared ones as
 * make `room` for another. Returns whether it has idle ones left. */
static bool condemn_old(const fp8d_client *client, int64_t time, size_t room,
                        buffer_list *condemned) {
  bool has_more = false;
  fp8d_buffer *newer;
  for (fp8d_buffer *each = TAILQ_LAST(&pool.idle, buffer_list); each; each = newer) {
    newer = TAILQ_PREV(each, buffer_list, neighbours);
    if (each->client != client) continue;
    if (each->idle_since <= time ||
        (each->was_shared && pool.shared_bytes + room > MOST_SHARED_BYTES))
      condemn(each, condemned);
    else
      has_more = true;
  }
  return has_more;
}

/* ---- Giving memory back ---------------------------------------------------------------------- */

static void destroy(fp8d_buffer *buffer) {
  client_pages_unmap(&buffer->pages);
  if (client_check(buffer->client, NULL) == FP8D_OK) client_let_go(buffer->client);
  free(buffer);
}

/* `transport` is held, and shares those that are shared; NULL if none is, or it is closing. */
static void destroy_all(buffer_list *condemned, client_transport *transport) {
  for (fp8d_buffer *each; (each = TAILQ_FIRST(condemned));) {
    TAILQ_REMOVE(condemned, each, neighbours);
    if (transport && each->pages.is_shared) transport->methods->unshare(transport, &each->pages);
    destroy(each);
  }
}

/* With the transport held, and ready to share if it can. */
static bool trim(const fp8d_client *client, size_t room) {
  buffer_list condemned = TAILQ_HEAD_INITIALIZER(condemned);
  pthread_mutex_lock(&pool.lock);
  const bool has_more = condemn_old(client, fp8_now_ns() - MOST_IDLE_NS, room, &condemned);
  pthread_mutex_unlock(&pool.lock);
  destroy_all(&condemned, client->queue.transport);
  return has_more;
}

static bool tidy(void *context) {
  const fp8d_client *client = context;
  client_transport *transport = client->queue.transport;
  if (transport->methods->is_idle && !transport->methods->is_idle(transport)) return true;
  return trim(client, 0);
}

bool client_free_idle_buffers(fp8d_client *client) {
  client_transport *transport = client->queue.transport;
  buffer_list condemned = TAILQ_HEAD_INITIALIZER(condemned);
  if (transport->methods->is_idle && !transport->methods->is_idle(transport)) return false;
  pthread_mutex_lock(&pool.lock);
  condemn_old(client, INT64_MAX, 0, &condemned);
  pthread_mutex_unlock(&pool.lock);
  const bool had_any = !TAILQ_EMPTY(&condemned);
  destroy_all(&condemned, transport);
  return had_any;
}

void client_close_buffers(fp8d_client *client) {
  buffer_list condemned = TAILQ_HEAD_INITIALIZER(condemned);
  pthread_mutex_lock(&pool.lock);
  client->buffers.is_closed = true;
  condemn_old(client, INT64_MAX, 0, &condemned);
  pthread_mutex_unlock(&pool.lock);
  destroy_all(&condemned, NULL);
}

void fp8d_buffer_release(fp8d_buffer *buffer) {
  if (!buffer) return;
  fp8d_client *client = buffer->client;
  buffer_list condemned = TAILQ_HEAD_INITIALIZER(condemned);
  pthread_mutex_lock(&pool.lock);
  if (buffer->was_shared) TAILQ_REMOVE(&pool.shared_in_use, buffer, neighbours);
  add_idle(buffer);
  const bool is_usable = client_check(client, NULL) == FP8D_OK && !client->buffers.is_closed &&
                         buffer->pages.is_shared == buffer->was_shared &&
                         buffer->pages.size <= MOST_IDLE_PRIVATE_BYTES;
  if (is_usable)
    client_queue_tidy_with(&client->queue, tidy, client);
  else
    condemn(buffer, &condemned);
  keep_private_limits(&condemned);
  pthread_mutex_unlock(&pool.lock);
  destroy_all(&condemned, NULL);
}

/* ---- Forks ----------------------------------------------------------------------------------- */

/* A child would share these pages with its parent, which may release them and write another result
 * there. So it gets copies. The parent makes them, since it does not wait for the child to run. */
static void before_fork(void) {
  pthread_mutex_lock(&pool.lock);
  fp8d_buffer *each;
  TAILQ_FOREACH(each, &pool.shared_in_use, neighbours) each->copy = client_pages_copy(&each->pages);
}

static void after_fork_in_parent(void) {
  fp8d_buffer *each;
  TAILQ_FOREACH(each, &pool.shared_in_use, neighbours) {
    if (each->copy) munmap(each->copy, each->pages.size);
  }
  pthread_mutex_unlock(&pool.lock);
}

static void after_fork_in_child(void) {
  fp8d_buffer *each;
  while ((each = TAILQ_FIRST(&pool.shared_in_use))) {
    TAILQ_REMOVE(&pool.shared_in_use, each, neighbours);
    /* With no memory for a copy, a fault is better than values that change. */
    if (!client_pages_replace(&each->pages, each->copy))
      mprotect(each->pages.data, each->pages.size, PROT_NONE);
    each->pages.is_shared = false;
    each->was_shared = false;
  }
  for (fp8d_buffer *next = TAILQ_FIRST(&pool.idle); (each = next);) {
    next = TAILQ_NEXT(each, neighbours);
    remove_idle(each);
    munmap(each->pages.data, each->pages.size);
    free(each);
  }
  pool.shared_bytes = 0;
  pthread_mutex_unlock(&pool.lock);
}

static void watch_forks(void) {
  pthread_atfork(before_fork, after_fork_in_parent, after_fork_in_child);
}

/* ---- Taking a buffer ------------------------------------------------------------------------- */

/* Eight sizes in each binade, so that results of nearly one size share buffers. */
static size_t size_for(size_t bytes) {
  size_t step = (size_t)getpagesize();
  while (step * 16 < bytes) step *= 2;
  return bytes ? (bytes + step - 1) / step * step : step;
}

static fp8d_buffer *new_buffer(fp8d_client *client, size_t size) {
  fp8d_buffer *buffer = calloc(1, sizeof *buffer);
  if (!buffer) return NULL;
  buffer->client = client;
  buffer->pages.size = size;
  return buffer;
}

static bool reserve_shared(const fp8d_client *client, size_t size) {
  pthread_mutex_lock(&pool.lock);
  const bool has_room = pool.shared_bytes + size <= MOST_SHARED_BYTES &&
                        fp8_now_ns() >= client->buffers.shares_again_ns;
  if (has_room) pool.shared_bytes += size;
  pthread_mutex_unlock(&pool.lock);
  return has_room;
}

/* With the transport held and idle. Leaves `made` NULL if private memory has to do. */
static fp8d_status make_shared(fp8d_client *client, size_t size, const client_call *call,
                               fp8d_buffer **made, fp8d_error *error) {
  client_transport *transport = client->queue.transport;
  trim(client, size);
  if (!reserve_shared(client, size)) return FP8D_OK;
  fp8d_buffer *buffer = new_buffer(client, size);
  const fp8d_status status =
      buffer ? transport->methods->share(transport, &buffer->pages, call, error) : FP8D_NO_MEMORY;
  pthread_mutex_lock(&pool.lock);
  if (status == FP8D_OK) {
    buffer->was_shared = true;
    client->holders++;
    TAILQ_INSERT_HEAD(&pool.shared_in_use, buffer, neighbours);
    *made = buffer;
  } else {
    pool.shared_bytes -= size;
    free(buffer);
    /* A daemon that is at its limits would only refuse again. */
    if (status != FP8D_UNAVAILABLE) client->buffers.shares_again_ns = fp8_now_ns() + MOST_IDLE_NS;
  }
  pthread_mutex_unlock(&pool.lock);
  return status == FP8D_DEADLINE || status == FP8D_CANCELLED ? status : FP8D_OK;
}

static fp8d_buffer *reuse(const fp8d_client *client, size_t size, bool shared) {
  pthread_mutex_lock(&pool.lock);
  fp8d_buffer *buffer = take_idle(client, size, shared);
  pthread_mutex_unlock(&pool.lock);
  return buffer;
}

/* It waits for no other call: a private buffer is only slower. */
static fp8d_status take_shared(fp8d_client *client, size_t size, const client_call *call,
                               fp8d_buffer **buffer, fp8d_error *error) {
  client_transport *transport = client->queue.transport;
  *buffer = reuse(client, size, true);
  if (*buffer || !client_queue_try_hold(&client->queue)) return FP8D_OK;
  const fp8d_status status = transport->methods->is_idle(transport)
                                 ? make_shared(client, size, call, buffer, error)
                                 : FP8D_OK;
  client_queue_leave(&client->queue);
  return status;
}

static fp8d_buffer *take_private(fp8d_client *client, size_t size) {
  fp8d_buffer *buffer = reuse(client, size, false);
  if (buffer) return buffer;
  buffer = new_buffer(client, size);
  if (buffer) buffer->pages.data = client_pages_map(size);
  if (buffer && buffer->pages.data) {
    client->holders++;
    return buffer;
  }
  free(buffer);
  return NULL;
}

fp8d_status fp8d_buffer_take(fp8d_client *client, size_t bytes, const fp8d_call_options *options,
                             fp8d_buffer **buffer, fp8d_error *error) {
  static pthread_once_t once = PTHREAD_ONCE_INIT;
  fp8d_error unwanted;
  client_entry entry;
  if (!error) error = &unwanted;
  if (!buffer) return fp8_fail(error, FP8D_INVALID, "there is no place for the buffer");
  *buffer = NULL;
  FP8_TRY(client_check(client, error));
  FP8_TRY(client_entry_begin(&entry, NULL, options, error));
  if (bytes > (size_t)FP8_MAX_ELEMENTS) return fp8_fail_memory(error);
  pthread_once(&once, watch_forks);
  const size_t size = size_for(bytes);
  if (client->queue.transport->methods->share && size >= LEAST_SHARED_BYTES &&
      size <= MOST_SHARED_BYTES)
    FP8_TRY(take_shared(client, size, &entry.call, buffer, error));
  if (!*buffer) *buffer = take_private(client, size);
  return *buffer ? FP8D_OK : fp8_fail_memory(error);
}

void *fp8d_buffer_data(const fp8d_buffer *buffer) { return buffer->pages.data; }
