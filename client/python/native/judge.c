/* judge(): the judge of conformance/, with a Python function as its subject. */
#include "client/python/native/native.h"

#include <fenv.h>
#include <stdlib.h>

#include "conformance/judge/cases.h"
#include "conformance/judge/judge.h"
#include "conformance/judge/report.h"

typedef struct asker {
  PyObject *answer;
  fenv_t environment; /* the caller's, in which its function runs */
} asker;

/* A tuple of (name, dtype, shape, rows of the matrix for each of its own, bytes). */
static PyObject *tensors_of(const judge_tensor *tensors, int count) {
  PyObject *all = PyTuple_New(count);
  for (int i = 0; all && i < count; i++) {
    const fp8d_tensor *each = &tensors[i].tensor;
    const long long rows = each->shape[0], cols = each->shape[1];
    PyObject *shape = Py_BuildValue(each->rank == 2 ? "(LL)"
                                    : each->rank    ? "(L)"
                                                    : "()",
                                    rows, cols);
    PyObject *item = Py_BuildValue("ssNLy#", tensors[i].name, fp8d_dtype_name(each->dtype), shape,
                                   (long long)tensors[i].tile.rows, each->data,
                                   (Py_ssize_t)fp8_tensor_bytes(each));
    if (!item || PyTuple_SetItem(all, i, item) < 0) Py_CLEAR(all);
  }
  return all;
}

/* The function gives a list with the bytes of each output, or None for one that is absent. Or it
 * gives a tuple: whether the case is skipped, not failed, and why. */
static bool take_answer(PyObject *answer, judge_case *c) {
  if (PyTuple_Check(answer)) {
    int is_skipped;
    const char *reason;
    if (!PyArg_ParseTuple(answer, "py", &is_skipped, &reason)) return false;
    c->outcome = is_skipped ? JUDGE_SKIPPED : JUDGE_FAILED;
    snprintf(c->reason, sizeof c->reason, "%s", reason);
    return true;
  }
  for (int i = 0; i < c->output_count; i++) {
    judge_tensor *output = &c->outputs[i];
    PyObject *bytes = PyList_GetItem(answer, i);
    output->is_absent = bytes == Py_None && output->is_optional;
    if (output->is_absent) continue;
    if (!bytes || PyBytes_Size(bytes) != fp8_tensor_bytes(&output->tensor))
      return PyErr_Occurred()
                 ? false
                 : PyErr_Format(PyExc_SystemError, "%s has another size", output->name);
    memcpy(output->tensor.data, PyBytes_AsString(bytes), (size_t)PyBytes_Size(bytes));
  }
  c->outcome = JUDGE_ANSWERED;
  return true;
}

static fp8d_status ask(void *context, judge_case *c, fp8d_error *error) {
  asker *self = context;
  const ref_adam_step step = judge_adam_step(c);
  fesetenv(&self->environment);
  PyObject *answer = PyObject_CallFunction(
      self->answer, "NN{sL sd s(dd) sd sd}i", tensors_of(c->inputs, c->input_count),
      tensors_of(c->outputs, c->output_count), "step", (long long)step.number, "lr", step.lr,
      "betas", step.beta1, step.beta2, "eps", step.epsilon, "weight_decay", step.weight_decay,
      c->role == JUDGE_LARGE ? JUDGE_BAND_PITCH : 0);
  fegetenv(&self->environment);
  fesetenv(FE_DFL_ENV);
  const bool is_taken = answer && take_answer(answer, c);
  Py_XDECREF(answer);
  return is_taken ? FP8D_OK : fp8_fail_stopped(error, FP8D_CANCELLED);
}

static PyObject *forms_of(const json_t *report) {
  char *forms[] = {json_dumps(report, JSON_COMPACT), judge_render(judge_print_text, report),
                   judge_render(judge_print_junit, report), judge_render(judge_print_page, report)};
  const bool are_whole = forms[0] && forms[1] && forms[2] && forms[3];
  PyObject *result =
      are_whole ? Py_BuildValue("ssss", forms[0], forms[1], forms[2], forms[3]) : PyErr_NoMemory();
  for (size_t i = 0; i < sizeof forms / sizeof *forms; i++) free(forms[i]);
  return result;
}

PyObject *python_judge(PyObject *module, PyObject *args) {
  (void)module;
  const char *question_text;
  judge_trial trial = {0};
  asker self;
  if (!PyArg_ParseTuple(args, "szzO", &question_text, &trial.dialect, &trial.accepted,
                        &self.answer))
    return NULL;
  fegetenv(&self.environment);
  fesetenv(FE_DFL_ENV);
  fp8d_error error;
  json_t *question = json_loads(question_text, 0, NULL);
  json_t *report = NULL;
  fp8d_status status = question
                           ? judge_question_read(question, &trial.question, &error)
                           : fp8_fail(&error, FP8D_INVALID, "the seed or a name is out of range");
  if (!status) status = judge_make_cases(&trial.question, &trial.arena, &trial.cases, &error);
  if (!status) status = judge_run(&trial, &(judge_subject){ask, &self}, &report, &error);
  PyObject *result = status ? NULL : forms_of(report);
  fesetenv(&self.environment);
  json_decref(question);
  json_decref(report);
  fp8_arena_free(&trial.arena);
  return status && !PyErr_Occurred() ? python_raise(&error) : result;
}
