/* The work in streams, for the files that queue it. All of this needs the lock. */
#pragma once

#include <stdatomic.h>

#include "tests/simulator/device/device.h"
#include "tests/simulator/runtime/internal.h"

/* A value of a counter that other processes may see. `counter` is NULL for none. */
typedef struct sim_count {
  _Atomic uint32_t *counter;
  uint32_t value;
} sim_count;

/* Reached once that many items of the stream have run, and the counter has come to its value. */
typedef struct sim_point {
  cudaStream_t stream;
  int64_t items;
  sim_count count;
} sim_point;

typedef struct sim_work {
  struct sim_work *next;
  sim_point after;
  sim_kernel *kernel;
  cudaEvent_t stamped;
  sim_count written;
  /* A copy, or without `from` a fill. */
  char *to;
  const char *from;
  char *snapshot; /* of a pageable source */
  size_t to_pitch, from_pitch, width, height;
  int value;
  bool download;
  sim_memory *released; /* by cudaFreeAsync */
  /* In a graph: what each replay records, or waits for. */
  cudaEvent_t recorded, awaited;
  bool is_replayed; /* so the graph owns its kernel */
} sim_work;

/* Neither is ever freed, since work may refer to them, and so that a late use is seen. */
struct CUstream_st {
  cudaStream_t next;
  sim_work *first, *last;
  int64_t queued, done;
  int ordinal;
  bool held, destroyed;
  cudaGraph_t graph; /* that takes its work, while it is captured */
};

struct CUevent_st {
  cudaEvent_t next;
  sim_point recorded;
  int64_t time_ns;
  int ordinal;
  bool timed, destroyed;
  /* Of an interprocess event. */
  struct {
    _Atomic uint32_t recorded, completed;
    atomic_bool is_destroyed;
  } * shared;
  int fd;
  bool is_imported;
};

void *sim_must(void *allocated);

/* The stream that a handle, or a default stream's number, stands for on this thread. */
cudaStream_t sim_resolve(cudaStream_t stream);

/* Into the stream, or into the graph that captures it. */
cudaError_t sim_enqueue(cudaStream_t stream, sim_work content);
/* graphs.c: adds the work to the graph that captures the stream. */
void sim_graph_add(cudaGraph_t graph, sim_work content);

cudaEvent_t sim_new_event(bool timed);

/* interprocess.c */
void sim_share_event(cudaEvent_t event);
void sim_unshare_event(cudaEvent_t event);
void sim_record_shared(cudaEvent_t event, cudaStream_t stream);
sim_count sim_last_record_of(cudaEvent_t event);

/* For events.c. The first runs no more work than it takes, and the second never blocks. */
bool sim_has_reached(sim_point place);
cudaError_t sim_await(sim_point place);
cudaError_t sim_query(sim_point place);

static inline sim_point sim_end_of(cudaStream_t stream) {
  return (sim_point){stream, stream->queued};
}
