/* Users' text inside HTML or XML. */
#pragma once

#include <stdio.h>

/* Writes it so that it stays text, in an element or a quoted attribute. A very long one is cut. */
void file_put_markup_text(FILE *out, const char *text);
