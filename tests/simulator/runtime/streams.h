/* The work in streams, for the files that queue it. All of this needs the lock. */
#pragma once

#include "tests/simulator/device/device.h"
#include "tests/simulator/runtime/internal.h"

/* Reached once that many items of the stream have run. */
typedef struct sim_point {
  cudaStream_t stream;
  int64_t items;
} sim_point;

typedef struct sim_work {
  struct sim_work *next;
  sim_point after;
  sim_kernel *kernel;
  cudaEvent_t stamped;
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
};

void *sim_must(void *allocated);

/* The stream that a handle, or a default stream's number, stands for on this thread. */
cudaStream_t sim_resolve(cudaStream_t stream);

/* Into the stream, or into the graph that captures it. */
cudaError_t sim_enqueue(cudaStream_t stream, sim_work content);
/* graphs.c: adds the work to the graph that captures the stream. */
void sim_graph_add(cudaGraph_t graph, sim_work content);

static inline sim_point sim_end_of(cudaStream_t stream) {
  return (sim_point){stream, stream->queued};
}
