/* The part of a plan that says which tensors the new model has, and where their values come from.
 * Mostly one tensor comes from one. A stack of experts may be split into many, or joined from many.
 */
#pragma once

#include "models/experts.h"
#include "models/rewrite.h"

/* An entry with only the name, type and shape of `entry`; an empty one for NULL. */
file_entry model_entry_like(const file_entry *entry);

/* An output that holds the values of `member` unquantized: as they are, or widened. */
model_output model_output_plain(const model_rewrite *plan, const model_member *member);

/* Adds `output`, with all of the tensor `member` as its values, and that tensor's shape. If only
 * one of the two `is_transposed`, each matrix is transposed on the way. */
fp8d_status model_outputs_add_whole(model_rewrite *plan, size_t member, model_output output,
                                    fp8d_error *error);

/* Adds `output`, with one matrix of the stack `member` as its values. */
fp8d_status model_outputs_add_matrix(model_rewrite *plan, size_t member, file_slice slice,
                                     model_output output, fp8d_error *error);

/* Makes `from` of `member` the part `to` of `stack`, which is added when it is first named. */
fp8d_status model_outputs_add_to_stack(model_rewrite *plan, size_t member, file_slice from,
                                       model_output stack, file_slice to, fp8d_error *error);

/* Adds a copy of another model's tensor, to be written beside `member`. */
fp8d_status model_outputs_add_foreign(model_rewrite *plan, size_t member, const file_entry *entry,
                                      fp8d_error *error);

/* Checks that every stack is filled, and links the pieces that must have the same scale. */
fp8d_status model_outputs_finish(model_rewrite *plan, fp8d_error *error);

/* Adds the outputs of all steps, in the layout of the plan's preset, or unquantized without one.
 * Experts take the form in which their loader reads them. */
fp8d_status model_outputs_follow_steps(model_rewrite *plan, const model_loader *loader,
                                       model_audience audience, fp8d_error *error);
