#include "models/candidate.h"

#include "models/experts.h"

/* A weight as it would be stored. That of a stack is the first of its matrices. */
typedef struct candidate {
  const model_member *member;
  model_weight weight;
  int64_t shape[2];
  bool is_expert;
} candidate;

static const char unread_experts[] =
    "no loader is known to read these experts in this layout; --like takes that of a release";

/* vLLM gives each part of a joined matrix its own blocks, and each half of an expert too. */
static bool must_fill_blocks(const candidate *c) {
  const char *fused = model_fused_name(c->weight.module);
  return c->is_expert || (fused && !model_ends_with(fused, model_last_part(c->weight.module)));
}

/* Why no loader could take the weight in this scheme, or NULL. */
static const char *obstacle(const model_selection *s, const candidate *c) {
  const file_entry *data = c->member->source.data;
  const model_preset *preset = s->preset;
  const int64_t block_rows = preset->scheme.tile.rows;
  if (c->shape[1] % preset->multiple != 0)
    return preset->multiple == 16   ? "nvfp4 loaders need K to be a multiple of 16"
           : preset->multiple == 32 ? "mx loaders need K to be a multiple of 32"
                                    : "block loaders need K to be a multiple of 128";
  if (block_rows > 1 && c->shape[0] % block_rows != 0 && must_fill_blocks(c))
    return "loaders join it with others, and need its N to be a multiple of 128";
  if (block_rows > 1 && model_ends_with(data->name, "mamba.in_proj.weight"))
    return "vLLM splits it inside of its blocks";
  if (block_rows <= 1 && model_member_bands(s->plan->model, c->member))
    return "vLLM reads this fused weight only in blocks";
  return NULL;
}

static fp8d_status describe_candidate(const model_selection *s, const model_member *member,
                                      const model_stack *stack, candidate *c) {
  const file_entry *data = member->source.data;
  const int64_t bands = fp8_max(model_member_bands(s->plan->model, member), 1);
  *c = (candidate){member,
                   *model_loader_weight(s->loader, member),
                   {data->shape[0] / bands, data->shape[1]},
                   model_expert_number(member->name) >= 0};
  if (!stack->prefix) return FP8D_OK;
  int naming;
  FP8_TRY(model_stack_naming(s->loader, member, stack, &naming, s->error));
  const char *name = model_stack_matrix_name(s->plan->model, stack, 0, (int)fp8_max(naming, 0));
  if (!name) return fp8_fail_memory(s->error);
  *c = (candidate){member, .shape = {stack->rows, stack->cols}, .is_expert = true};
  FP8_TRY(model_loader_describe(s->loader, name, &c->weight, s->error));
  if (naming < 0) c->weight.conversion = MODEL_CONVERSION_NONE;
  return FP8D_OK;
}

/* Experts are most of a model, so where some loaders read them and some do not, the user chooses.
 */
static fp8d_status refuse_experts(const model_selection *s, const model_member *member,
                                  const char *why, const char *way_out) {
  return fp8_fail(
      s->error, FP8D_UNSUPPORTED,
      "%s: %s; pass %s to quantize the experts for that loader alone, or --exclude '%s' to "
      "keep them unquantized",
      member->name, why, way_out, model_experts_length(member->name) ? "experts" : "re:.*moe\\.");
}

/* For a stack that transformers would not put together again from its matrices. */
static fp8d_status decide_unmerged(const model_selection *s, const candidate *c,
                                   const model_stack *stack, model_step *step) {
  static const char why[] =
      "on a CPU, transformers reads the experts of this model only unquantized";
  const model_architecture *architecture = &s->loader->architecture;
  const model_weight *weight = model_loader_weight(s->loader, c->member);
  const bool vllm_reads = architecture->facts.vllm_splits_experts || !architecture->is_known;
  const model_storage blocks = {.method = MODEL_METHOD_FP8};
  const bool gpu_reads_blocks =
      !stack->is_transposed && !weight->conversion &&
      model_ends_with(weight->target, model_last_part(weight->name)) &&
      model_objection_to_weight(s->loader, &blocks, weight, 3, c->shape).is_cpu_only;
  const bool gpu_reads = gpu_reads_blocks && s->storage.method == MODEL_METHOD_FP8;
  const model_audience audience = s->storage.audience;
  if ((audience == MODEL_FOR_VLLM && vllm_reads) ||
      (audience == MODEL_FOR_TRANSFORMERS_GPU && gpu_reads))
    *step = (model_step){MODEL_ACTION_QUANTIZE, "stack of experts",
                         .splits = audience == MODEL_FOR_VLLM};
  else if (!vllm_reads && !gpu_reads)
    *step =
        model_keep_unwillingly(gpu_reads_blocks ? "these experts are known to load quantized only "
                                                  "with --scheme block --loader transformers-gpu"
                                                : unread_experts);
  else
    return refuse_experts(
        s, c->member,
        architecture->is_known ? why : "the model's own code may need its experts as stacks",
        vllm_reads ? "--loader vllm" : "--loader transformers-gpu");
  return FP8D_OK;
}

static fp8d_status decide_by_objection(const model_selection *s, const candidate *c, bool is_stack,
                                       model_step *step) {
  model_objection objection =
      model_objection_to_weight(s->loader, &s->storage, &c->weight, 2, c->shape);
  if (model_member_bands(s->plan->model, c->member))
    objection.text = NULL; /* only vLLM has those */
  const char *way_out = model_objection_way_out(objection);
  if (objection.text && c->is_expert) return refuse_experts(s, c->member, objection.text, way_out);
  if (objection.text)
    *step = model_keep_unwillingly(
        model_text(s->plan->model, "%s; %s quantizes it", objection.text, way_out));
  else
    *step = (model_step){MODEL_ACTION_QUANTIZE, is_stack ? "stack of experts" : "Linear weight",
                         .splits = is_stack};
  return step->reason ? FP8D_OK : fp8_fail_memory(s->error);
}

fp8d_status model_candidate_decide(const model_selection *s, const model_member *member,
                                   model_step *step) {
  const file_entry *data = member->source.data;
  const bool is_stack = model_is_stack(s->loader, member);
  const bool has_linear_experts = s->loader->architecture.facts.linear_experts && s->preset->format;
  model_stack stack;
  FP8_TRY(model_stack_find(s->loader, member, &stack, s->error));
  candidate c;
  FP8_TRY(describe_candidate(s, member, &stack, &c));
  const char *why = obstacle(s, &c);
  if (!fp8_is_float(data->dtype) && !member->source.scale)
    *step = model_keep("not f32, f16 or bf16");
  else if (data->elements == 0)
    *step = model_keep("empty");
  else if (is_stack && !stack.prefix)
    *step = model_keep_unwillingly(unread_experts);
  else if (why)
    *step = model_keep_unwillingly(why);
  else if (is_stack && c.weight.conversion != MODEL_CONVERSION_MERGE && !has_linear_experts)
    return decide_unmerged(s, &c, &stack, step);
  else
    return decide_by_objection(s, &c, is_stack, step);
  return FP8D_OK;
}
