/* Resident state from and to files. Each tensor moves whole, in one batch. */
#include <signal.h>
#include <stdatomic.h>
#include <stdio.h>

#include "client/cli/input.h"
#include "client/cli/nonfinite.h"
#include "client/cli/resident.h"
#include "client/cli/signals.h"
#include "files/floats.h"
#include "files/writer.h"

#define SHARED (CLI_JSON | CLI_CLIENT)

static fp8d_status run_batch(void *context, const fp8d_op *ops, size_t count, char **report,
                             fp8d_error *error) {
  (void)report, (void)error;
  return cli_run(context, ops, count, NULL);
}

static fp8d_status whole_entry(store_transfer *transfer, const file_entry *entry,
                               fp8d_tensor *tensor) {
  FP8_TRY(store_transfer_tensor(transfer, entry, (fp8_range){0, entry->elements}, tensor));
  const fp8d_tensor shaped = file_entry_tensor(entry);
  tensor->rank = shaped.rank;
  memcpy(tensor->shape, shaped.shape, sizeof shaped.shape);
  return FP8D_OK;
}

static fp8d_status check_storable(cli *c, const file_tensor *source) {
  const file_entry *data = source->data;
  if (!data->dtype)
    return fp8_fail(&c->error, FP8D_UNSUPPORTED, "%s: %s cannot be resident", data->name,
                    data->type->name);
  if (!fp8_is_format(data->dtype) || file_tensor_check(source, &c->error) == FP8D_OK)
    return FP8D_OK;
  fp8_error_prefix(&c->error, "%s", data->name);
  return c->error.status;
}

/* As the engine keeps them: F32 or bytes, in the shape that the tile gives. */
static fp8d_status read_scales(store_transfer *transfer, const file_tensor *source,
                               const fp8d_tensor *codes, fp8d_tensor *scales) {
  const file_entry *entry = source->scale;
  *scales = fp8_part_of(&source->scheme, codes, FP8_PART_SCALE_INV);
  scales->data = fp8_arena_alloc(&transfer->arena, (size_t)fp8_tensor_bytes(scales), 1);
  if (!scales->data) return fp8_fail_memory(transfer->error);
  if (source->scheme.scale_dtype != FP8D_F32)
    return file_entry_read(entry, 0, scales->data, entry->bytes, transfer->error);
  return file_entry_read_f32(entry, (fp8_range){0, entry->elements}, scales->data, transfer->error);
}

/* `create` is NULL if the tensor is there already. */
static fp8d_status put_one(cli *c, store_transfer *transfer, const file_tensor *source,
                           const char *name, fp8d_op *create, cli_nonfinite *met) {
  fp8d_tensor x;
  fp8d_tensor inverse;
  FP8_TRY(store_transfer_reserve(transfer, 2, source->data->bytes));
  FP8_TRY(whole_entry(transfer, source->data, &x));
  if (source->scale) FP8_TRY(read_scales(transfer, source, &x, &inverse));
  float global;
  if (source->global) FP8_TRY(file_tensor_read_global(source, &global, transfer->error));
  const fp8d_tensor global_inverse = {
      .dtype = FP8D_F32,
      .data = source->global ? fp8_arena_copy(&transfer->arena, &global, 1, sizeof global) : NULL};
  if (fp8_is_float(x.dtype) || source->scale)
    cli_nonfinite_add(met, source->data->name,
                      file_count_nonfinite(x.dtype, x.data, source->data->elements) > 0, 0);
  const fp8d_tensor out = store_resident(name, FP8D_PART_DATA);
  if (create) {
    fp8d_op op = *create;
    fp8d_tensor made = x;
    made.place = FP8D_RESIDENT;
    made.name = name;
    op.out = (fp8d_list){&made, 1};
    if (source->scale) {
      /* It keeps its own format and scaling; the command's are for the file's floats. */
      fp8_scheme scheme = fp8_scheme_of_op(create, &made);
      scheme.tile = source->scheme.tile;
      scheme.scale_dtype = source->scheme.scale_dtype;
      fp8_scheme_to_op(&scheme, &op);
      op.dtype = file_original_dtype(source->data);
      fp8_op_drop_ignored(&op);
    } else if (fp8_is_float(x.dtype) && !cli_has(c, "plain")) {
      made.dtype = FP8D_DTYPE_UNSET;
      op.dtype = x.dtype;
    } else {
      op = FP8D_OP(FP8D_OP_CREATE, .out = op.out);
    }
    create->slot += op.recipe != NULL;
    FP8_TRY(store_transfer_add(transfer, &op));
  }
  return store_transfer_add(
      transfer, &FP8D_OP(FP8D_OP_WRITE, .x = {&x, 1}, .out = {&out, 1},
                         .scale_inv = {&inverse, source->scale != NULL},
                         .global_scale_inv = {&global_inverse, source->global != NULL}));
}

static fp8d_status put_all(cli *c, model_input *input, json_t *existing, store_transfer *transfer) {
  const char *only = c->argument_count > 1 ? c->arguments[1] : NULL;
  size_t count = 0;
  for (size_t i = 0; i < input->count; i++)
    if (!only || strcmp(only, input->tensors[i].data->name) == 0)
      input->tensors[count++] = input->tensors[i];
  if (only && count == 0)
    return fp8_fail(&c->error, FP8D_NOT_FOUND, "%s: it has no tensor '%s'", c->arguments[0], only);
  if (cli_has(c, "as") && count != 1)
    return cli_usage(c, "--as renames one tensor: name it after FILE");
  for (size_t i = 0; i < count; i++) FP8_TRY(check_storable(c, &input->tensors[i]));

  fp8d_op create = cli_create_op(c);
  cli_nonfinite met = {0};
  for (const file_tensor *source = input->tensors; source < input->tensors + count; source++) {
    const char *name = cli_text(c, "as", source->data->name);
    FP8_TRY(
        put_one(c, transfer, source, name, json_object_get(existing, name) ? NULL : &create, &met));
  }
  FP8_TRY(store_transfer_flush(transfer));
  cli_nonfinite_warn(&met);
  return cli_print_done(c);
}

static fp8d_status run_put(cli *c) {
  FP8_TRY(cli_check_input_scaling(c, 1));
  json_t *report;
  FP8_TRY(cli_describe(c, (fp8d_list){0}, NULL, &report));
  json_t *existing = json_object();
  const json_t *tensors = json_object_get(report, "tensors");
  for (size_t i = 0; i < json_array_size(tensors); i++)
    json_object_set_new(existing, cli_field(json_array_get(tensors, i), "name"), json_true());
  json_decref(report);
  model_input values;
  store_transfer transfer = {&(store_runner){run_batch, c}, &c->error};
  fp8d_status status = cli_open_input(c, c->arguments[0], &values);
  if (!status) status = put_all(c, &values, existing, &transfer);
  store_transfer_free(&transfer);
  model_input_close(&values);
  json_decref(existing);
  return status;
}

CLI_COMMAND(
    tensor_put, .name = "tensor put", .arguments = "FILE [TENSOR]", .section = CLI_STATE,
    .summary = "Make a file's tensors resident, or update them in place",
    .description = "FILE may also be a model directory. Float tensors are quantized, unless "
                   "--plain is given. FP8 tensors keep their codes "
                   "and scales. A tensor that is resident already keeps its format and layout.",
    .shared = SHARED | CLI_READS_FP8, .run = run_put,
    .options = CLI_OPTIONS({"as", CLI_TEXT, "NAME", "The resident name of the one tensor"},
                           {"plain", CLI_SWITCH, NULL, "Keep float tensors as they are"},
                           CLI_STORAGE_OPTIONS),
    .examples = CLI_EXAMPLES({"fp8 tensor put model.safetensors --scaling row --server local",
                              "Every tensor, with one scale for each row"}));

static fp8d_status add_output(file_writer *writer, const char *name, const fp8d_tensor *like,
                              const file_entry **entry, fp8d_error *error) {
  return file_writer_add(writer, name, fp8_dtype_info_of(like->dtype), like->rank, like->shape,
                         entry, error);
}

/* The values are gone once the transfer has written them. */
static fp8d_status run_read(void *context, const fp8d_op *ops, size_t count, char **report,
                            fp8d_error *error) {
  FP8_TRY(run_batch(context, ops, count, report, error));
  const fp8d_tensor *out = ops->out.tensors;
  if (!ops->out.count || !fp8_is_float(out->dtype)) return FP8D_OK;
  const int64_t found = file_count_nonfinite(out->dtype, out->data, fp8_tensor_elements(out));
  if (found)
    cli_warn("as %s, tensor '%s' has %lld Inf or NaN value%s", fp8d_dtype_name(out->dtype),
             ops->x.tensors->name, (long long)found, cli_plural(found));
  return FP8D_OK;
}

static fp8d_status get(cli *c, const json_t *record, file_writer *writer,
                       store_transfer *transfer) {
  const json_t *storage = json_object_get(record, "storage");
  const json_t *scaling = json_object_get(storage, "scaling");
  const bool scaled = json_is_true(json_object_get(record, "scaled"));
  const bool transposed = cli_has(c, "transposed");
  const bool widens = cli_has(c, "dtype") || (scaled && cli_has(c, "dequantize"));
  if (widens && transposed)
    return cli_usage(c, "--transposed reads stored values, so it takes no dtype");
  fp8d_tensor shape = {0};
  FP8_TRY(store_read_shape(record, &shape, &c->error));
  if (widens)
    shape.dtype = cli_dtype(c, "dtype", fp8d_dtype_from_name(cli_field(scaling, "nominal_dtype")));
  const file_entry *entries[3] = {NULL};
  fp8d_tensor data = shape;
  if (transposed) fp8_tensor_transpose_shape(&data);
  FP8_TRY(add_output(writer, c->arguments[0], &data, &entries[0], &c->error));
  if (scaled && !widens) {
    fp8_scheme scheme;
    FP8_TRY(store_read_scheme(storage, &scheme, &c->error));
    const fp8d_tensor scales = fp8_part_of(
        &scheme, &shape, transposed ? FP8_PART_TRANSPOSED_SCALE_INV : FP8_PART_SCALE_INV);
    char name[FP8D_MAX_NAME + sizeof FILE_GLOBAL_SCALE_SUFFIX];
    snprintf(name, sizeof name, "%s" FILE_SCALE_SUFFIX, c->arguments[0]);
    FP8_TRY(add_output(writer, name, &scales, &entries[1], &c->error));
    snprintf(name, sizeof name, "%s" FILE_GLOBAL_SCALE_SUFFIX, c->arguments[0]);
    if (fp8_scheme_is_nv(&scheme))
      FP8_TRY(add_output(writer, name, &(fp8d_tensor){.dtype = FP8D_F32}, &entries[2], &c->error));
  }
  json_t *metadata =
      json_pack("{ss*}", FILE_DTYPE_KEY, entries[1] ? cli_field(scaling, "nominal_dtype") : NULL);
  const fp8d_status begun = file_writer_begin(writer, metadata, &c->error);
  json_decref(metadata);
  FP8_TRY(begun);

  const fp8d_tensor x = store_resident(c->arguments[0], FP8D_PART_DATA);
  fp8d_op read = FP8D_OP(FP8D_OP_READ, .x = {&x, 1});
  fp8d_list *lists[] = {transposed ? &read.transposed : &read.out,
                        transposed ? &read.transposed_scale_inv : &read.scale_inv,
                        &read.global_scale_inv};
  fp8d_tensor tensors[3];
  for (int i = 0; i < 3 && entries[i]; i++) {
    FP8_TRY(whole_entry(transfer, entries[i], &tensors[i]));
    *lists[i] = (fp8d_list){&tensors[i], 1};
  }
  FP8_TRY(store_transfer_add(transfer, &read));
  FP8_TRY(store_transfer_flush(transfer));
  return file_writer_commit(writer, &c->error);
}

static fp8d_status run_get(cli *c) {
  const fp8d_tensor x = store_resident(c->arguments[0], FP8D_PART_DATA);
  json_t *report;
  FP8_TRY(cli_describe(c, (fp8d_list){&x, 1}, NULL, &report));
  file_writer *writer = NULL;
  store_transfer transfer = {&(store_runner){run_read, c}, &c->error};
  fp8d_status status = cli_new_writer(c, c->arguments[1], &writer);
  if (!status)
    status = get(c, json_array_get(json_object_get(report, "tensors"), 0), writer, &transfer);
  store_transfer_free(&transfer);
  file_writer_close(writer);
  json_decref(report);
  return status ? status : cli_print_done(c);
}

CLI_COMMAND(
    tensor_get, .name = "tensor get", .arguments = "NAME OUT", .section = CLI_STATE,
    .summary = "Write a resident tensor to a file", .shared = SHARED, .run = run_get,
    .options = CLI_OPTIONS(
        {"dequantize", CLI_SWITCH, NULL, "Write values of the nominal dtype, not codes and scales"},
        {"dtype", CLI_CHOICE, cli_choices.floats, "Write values of this dtype"},
        {"transposed", CLI_SWITCH, NULL, "Swap the last two dimensions of codes and scales"}),
    .examples = CLI_EXAMPLES({"fp8 tensor get w w.npy --dtype f32 --server local", "For NumPy"}));

static fp8d_call_options call_options(const cli *c) {
  return (fp8d_call_options){.size = sizeof(fp8d_call_options), .timeout_ms = cli_timeout_ms(c)};
}

static fp8d_status run_save(cli *c) {
  FP8_TRY(cli_check_output_name(c, c->arguments[0]));
  FP8_TRY(cli_connect_daemon(c));
  const fp8d_call_options options = call_options(c);
  FP8_TRY(fp8d_save(c->client, c->arguments[0], c->argument_count > 1 ? c->arguments + 1 : NULL,
                    c->argument_count - 1, &options, &c->error));
  return cli_print_done(c);
}

CLI_COMMAND(save, .name = "save", .arguments = "FILE [NAME...]", .section = CLI_STATE,
            .summary = "Save resident tensors and recipes", .shared = SHARED, .run = run_save,
            .examples = CLI_EXAMPLES({"fp8 save state.safetensors --server local", "All of them"}));

static atomic_int ending_signal;

static void note_signal(int number) { ending_signal = number; }

static int is_interrupted(void *unused) {
  (void)unused;
  return ending_signal;
}

/* A signal ends the program only once the load has been undone, or if it comes again. */
static fp8d_status run_load(cli *c) {
  FP8_TRY(cli_connect_daemon(c));
  fp8d_call_options options = call_options(c);
  options.interrupted = is_interrupted;
  cli_catch_ending_signals(note_signal);
  const fp8d_status status = fp8d_load(c->client, c->arguments[0], &options, &c->error);
  if (status && ending_signal) raise(ending_signal);
  FP8_TRY(status);
  return cli_print_done(c);
}

CLI_COMMAND(load, .name = "load", .arguments = "FILE", .section = CLI_STATE,
            .summary = "Load what 'fp8 save' wrote", .shared = SHARED, .run = run_load,
            .examples = CLI_EXAMPLES({"fp8 load state.safetensors --server local",
                                      "Bit for bit, views included"}));

static fp8d_status run_snapshot(cli *c) {
  return cli_change_state(c, &FP8D_OP(FP8D_OP_SNAPSHOT), 1);
}

CLI_COMMAND(snapshot, .name = "snapshot", .arguments = "", .section = CLI_STATE,
            .summary = "Have the daemon write your state to its --state-dir now", .shared = SHARED,
            .run = run_snapshot,
            .examples = CLI_EXAMPLES({"fp8 snapshot --server local",
                                      "It is restored after a crash"}));
