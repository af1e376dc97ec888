#include "client/cli/question.h"

#include "client/cli/print.h"
#include "conformance/judge/cases.h"

/* Each option, and its key in a question. */
static const char *const options[][2] = {
    {"op", "op"},         {"format", "format"},           {"scaling", "scaling"},
    {"dtypes", "dtypes"}, {"multiple-of", "multiple_of"}, {"values", "values"}};
enum { OPTIONS = sizeof options / sizeof *options };

const char *cli_question_option(const cli *c) {
  for (int i = 0; i < OPTIONS; i++)
    if (cli_has(c, options[i][0])) return options[i][0];
  return NULL;
}

fp8d_status cli_make_cases(cli *c, judge_trial *trial) {
  json_t *question = json_pack("{sI}", "seed", (json_int_t)cli_integer(c, "seed", 0));
  int failed = !question;
  for (int i = 0; i < OPTIONS; i++)
    if (cli_has(c, options[i][0]))
      failed |= json_object_set_new(question, options[i][1],
                                    cli_json_text(cli_text(c, options[i][0], "")));
  const fp8d_status status = failed ? fp8_fail_memory(&c->error)
                                    : judge_question_read(question, &trial->question, &c->error);
  json_decref(question);
  c->wrong_usage = status == FP8D_INVALID;
  FP8_TRY(status);
  return judge_make_cases(&trial->question, &trial->arena, &trial->cases, &c->error);
}
