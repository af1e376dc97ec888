/* fp8d_save and fp8d_load: the file is the client's, since a daemon opens no path for anyone. */
#include "client/lib/call.h"
#include "files/store/store.h"

typedef struct caller {
  client_series series;
  bool is_paused;
  fp8d_call_options options;
} caller;

static fp8d_status run(void *context, const fp8d_op *ops, size_t count, char **report,
                       fp8d_error *error) {
  caller *self = context;
  self->options.report = report;
  const fp8d_status status = client_series_run(&self->series, ops, count, &self->options, error);
  /* A pause holds up only other links, so this client's other threads are kept out meanwhile. */
  if (ops->kind == FP8D_OP_PAUSE || ops->kind == FP8D_OP_RESUME)
    self->is_paused = ops->kind == FP8D_OP_PAUSE && !status;
  if (!self->is_paused) client_series_end(&self->series);
  /* What follows a failure cleans up, and the same interruption must not stop that too. */
  if (status) self->options.interrupted = NULL;
  return status;
}

static fp8d_status begin(caller *self, const char *path, const fp8d_call_options *options,
                         fp8d_error *error) {
  if (!path) return fp8_fail(error, FP8D_INVALID, "the path is NULL");
  FP8_TRY(client_adopt_struct(&self->options, sizeof self->options, options, "fp8d_call_options",
                              error));
  self->options.size = sizeof self->options;
  return FP8D_OK;
}

fp8d_status fp8d_save(fp8d_client *client, const char *path, const char *const *names, size_t count,
                      const fp8d_call_options *options, fp8d_error *error) {
  caller self = {{client}};
  FP8_TRY(begin(&self, path, options, error));
  return store_save(&(store_runner){run, &self}, path, names, count, NULL, error);
}

fp8d_status fp8d_load(fp8d_client *client, const char *path, const fp8d_call_options *options,
                      fp8d_error *error) {
  caller self = {{client}};
  file_reader *file;
  FP8_TRY(begin(&self, path, options, error));
  FP8_TRY(file_open(path, NULL, &file, error));
  const fp8d_status status = store_load(&(store_runner){run, &self}, file, error);
  file_close(file);
  return status;
}
