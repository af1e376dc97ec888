/* The cases that got no usable answer, and the limit that would avoid them. */
#pragma once

#include "conformance/judge/case.h"

/* The cause "fails"; JSON's null if no case has failed, and NULL if memory runs out. */
json_t *judge_describe_failures(const judge_case *cases, const judge_question *question);
