#include "models/architectures/table.h"

#include <stdio.h>
#include <string.h>

__asm__(".pushsection .rodata\n"
        "model_table_text:\n"
        ".incbin \"" MODEL_TABLE_PATH "\"\n"
        ".byte 0\n"
        ".popsection");
extern const char model_table_text[] __attribute__((visibility("hidden")));

fp8d_status model_table_find(const char *key, const char *name, json_t **row, fp8d_error *error) {
  const char *line = model_table_text;
  if (key) {
    char start[128];
    const size_t length = (size_t)snprintf(start, sizeof start, "\n{\"%s\":\"%s\"", key, name);
    line = length < sizeof start ? strstr(line, start) : NULL;
  }
  *row = line ? json_loadb(line, strcspn(line + 1, "\n") + 1, 0, NULL) : NULL;
  return *row || !line ? FP8D_OK : fp8_fail_memory(error);
}
