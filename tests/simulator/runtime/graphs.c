/* Capturing a stream's work in a graph, and replaying it. As in the real runtime, a graph holds its
 * kernels' parameters by value, and a copy's source and target by address. */
#include <stdlib.h>

#include "tests/simulator/runtime/streams.h"

/* Its own executable form. Like a stream it is never freed, since queued replays refer to it. */
struct CUgraph_st {
  cudaGraph_t next;
  sim_work *first, *last;
  int references;
};

static cudaGraph_t graphs;

void sim_graph_add(cudaGraph_t graph, sim_work content) {
  sim_work *node = sim_must(malloc(sizeof *node));
  *node = content;
  *(graph->first ? &graph->last->next : &graph->first) = node;
  graph->last = node;
}

static cudaError_t begin_capture(cudaStream_t stream, enum cudaStreamCaptureMode mode) {
  if (stream == NULL || stream == cudaStreamLegacy) return cudaErrorStreamCaptureUnsupported;
  if (sim.captured) sim_abort("two captures at once are not simulated");
  cudaGraph_t graph = sim_must(malloc(sizeof *graph));
  *graph = (struct CUgraph_st){.next = graphs, .references = 1};
  sim_resolve(stream)->graph = graphs = graph;
  sim.captured = stream;
  sim.capture_is_strict = mode != cudaStreamCaptureModeRelaxed;
  return cudaSuccess;
}

cudaError_t cudaStreamBeginCapture(cudaStream_t stream, enum cudaStreamCaptureMode mode) {
  SIM_CALL(begin_capture(stream, mode));
}

static cudaError_t end_capture(cudaStream_t stream, cudaGraph_t *graph) {
  *graph = sim_resolve(stream)->graph;
  if (!*graph) return cudaErrorIllegalState;
  sim_resolve(stream)->graph = NULL;
  sim.captured = NULL;
  return cudaSuccess;
}

cudaError_t cudaStreamEndCapture(cudaStream_t stream, cudaGraph_t *pGraph) {
  sim.capture_is_strict = false;
  SIM_CALL(end_capture(stream, pGraph));
}

static cudaError_t capture_status(cudaStream_t stream, enum cudaStreamCaptureStatus *status) {
  const bool legacy = stream == NULL || stream == cudaStreamLegacy;
  if (legacy && sim.captured == cudaStreamPerThread) return cudaErrorStreamCaptureImplicit;
  *status =
      sim_resolve(stream)->graph ? cudaStreamCaptureStatusActive : cudaStreamCaptureStatusNone;
  return cudaSuccess;
}

cudaError_t cudaStreamIsCapturing(cudaStream_t stream,
                                  enum cudaStreamCaptureStatus *pCaptureStatus) {
  SIM_CALL(capture_status(stream, pCaptureStatus));
}

static cudaError_t instantiate(cudaGraphExec_t *executable, cudaGraph_t graph) {
  graph->references++;
  *executable = (cudaGraphExec_t)graph;
  return cudaSuccess;
}

cudaError_t cudaGraphInstantiateWithFlags(cudaGraphExec_t *pGraphExec, cudaGraph_t graph,
                                          unsigned long long flags) {
  (void)flags;
  SIM_CALL(instantiate(pGraphExec, graph));
}

static cudaError_t replay(cudaGraph_t graph, cudaStream_t stream) {
  if (!graph->references) sim_abort("a destroyed graph is launched");
  for (const sim_work *node = graph->first; node; node = node->next) {
    const cudaEvent_t event = node->recorded ? node->recorded : node->awaited;
    if (event && event->destroyed) sim_abort("a graph uses a destroyed event");
    sim_work item = *node;
    item.next = NULL;
    item.released = NULL;
    item.is_replayed = true;
    if (node->awaited) item.after = event->recorded;
    sim_enqueue(stream, item);
    if (node->recorded) event->recorded = sim_end_of(stream);
  }
  return cudaSuccess;
}

cudaError_t cudaGraphLaunch(cudaGraphExec_t graphExec, cudaStream_t stream) {
  SIM_CALL(replay((cudaGraph_t)graphExec, sim_resolve(stream)));
}

static cudaError_t destroy(cudaGraph_t graph) {
  if (--graph->references) return cudaSuccess;
  for (const sim_work *node = graph->first; node; node = node->next) {
    if (!node->released) continue;
    sim_check_unused(node->released);
    sim_release_pooled(node->released);
  }
  return cudaSuccess;
}

cudaError_t cudaGraphDestroy(cudaGraph_t graph) { SIM_RELEASE(destroy(graph)); }
cudaError_t cudaGraphExecDestroy(cudaGraphExec_t graphExec) {
  SIM_RELEASE(destroy((cudaGraph_t)graphExec));
}
