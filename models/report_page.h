/* The error report of a conversion as one HTML page, with no script and nothing to fetch. */
#pragma once

#include "models/rewrite.h"

/* `max_error` is the limit to draw, or negative for none. */
fp8d_status model_report_page_save(const model_rewrite *plan, double max_error, const char *path,
                                   fp8d_error *error);
