"""Converts a tiny model of every architecture in transformers, and judges what loads.

    python tests/architectures/sweep.py --fp8 build/bin/fp8 --cache build/architectures

Prints each result that is not right, and a table by scheme. Exits with 1 if a checkpoint is wrong
or does not load, or if the default scheme leaves a model's experts unquantized. The whole sweep
also fails if too few architectures are built, or too many are refused.
"""

import os

os.environ.update(HF_HUB_OFFLINE="1", OMP_NUM_THREADS="1", HF_DEACTIVATE_ASYNC_LOAD="1")
os.environ.update(CUDA_VISIBLE_DEVICES="", TQDM_DISABLE="1")

import argparse
import collections
import functools
import gc
import importlib
import json
import shutil
import sys
import tempfile
import time
from pathlib import Path

import isolation
import tiny
import torch
import transformers
from cases import DEFAULT, SCHEMES, Trial, cases
from transformers.conversion_mapping import get_checkpoint_conversion_mapping

LEAST_BUILT, MOST_REFUSED, LEAST_EXPERT_SHARE = 190, 0.05, 0.99

# Architectures whose experts no loader is known to read under the default scheme: transformers
# takes them only as unquantized stacks, and tests/vllm cannot show that vLLM takes them split.
EXPERTS_KEPT = [
    *("aria", "aria_text", "dbrx", "diffusion_gemma", "ergo", "glm4v_moe_text", "gpt_oss"),
    *("hy_v4", "hy_v4_vl", "hy_v4_vl_text", "inkling2", "inkling2_loop", "inkling2_loop_text"),
    *("inkling2_text", "inkling_text", "jetmoe", "lara_mini", "minimax_m3_vl_text", "mistral4"),
    *("muse_spark", "muse_spark_text", "openai_privacy_filter", "zaya"),
    "dots3_note",  # only those of its vision tower are kept
    "ernie4_5_vl_moe",  # only in a stacked save
]

# Ordinary models, and some for each way in which a checkpoint has gone wrong.
SAMPLE = [
    *("llama", "qwen2_vl", "vit", "gpt2"),
    *("albert", "deberta-v2", "mpnet", "t5gemma"),  # a tied head that is not called lm_head
    *("bert", "fuyu"),  # a kept module that the loader renames
    *("mixtral", "qwen2_moe"),  # a tensor for each expert
    *("llama4_text", "gpt_oss", "qwen3_vl_moe", "granitemoe", "jetmoe"),  # stacks of experts
    *("kimi_linear", "minimax_m3_vl"),  # a kept weight that the loader joins, beside FP4
    "zamba2",  # a block that layers share
    *("nomic_bert", "dinov2"),  # a weight that the loader splits or joins
    *("t5", "whisper"),  # `generate` goes around the model's forward
    *("mamba2", "falcon_h1", "deepseek_v32"),  # rows that are no multiple of 128
]

# What transformers imports on first use. Here that is paid for once, instead of in each process.
LAZY_MODULES = [
    "compressed_tensors.compressors",
    "torch._inductor.config",
    "transformers.integrations.compressed_tensors",
    "transformers.integrations.finegrained_fp8",
    "transformers.models.llama.modeling_llama",
]


def parse_arguments():
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    add = parser.add_argument
    add("types", nargs="*", metavar="MODEL_TYPE", help="default: all")
    add("--fp8", default="build/bin/fp8", metavar="PATH", help="default: %(default)s")
    add("--schemes", default=",".join(SCHEMES), metavar="A,B", help="default: %(default)s")
    add("--sample", action="store_true", help="only the fixed sample that CI runs")
    add("--jobs", type=int, default=1, metavar="N", help="architectures at a time")
    add("--timeout", type=float, default=120, metavar="SECONDS", help="for a build or one case")
    add("--cache", type=Path, metavar="DIR", help="keep the built models here between runs")
    add("--rebuild", choices=["all", "failed"], help="build these again although they are cached")
    add("--build-only", action="store_true", help="fill the cache, and convert nothing")
    add("--json", type=Path, metavar="FILE", help="also write every result here")
    options = parser.parse_args()
    options.schemes = options.schemes.split(",")
    options.whole = not options.types and not options.sample
    known = tiny.model_types()
    options.types = known if options.whole else options.types + SAMPLE * options.sample
    options.types = list(dict.fromkeys(options.types))
    if unknown := (set(options.types) - set(known)) | (set(options.schemes) - set(SCHEMES)):
        parser.error(f"unknown model types or schemes: {', '.join(sorted(unknown))}")
    if not options.build_only and not shutil.which(options.fp8):
        parser.error(f"{options.fp8} is not a program: name one with --fp8")
    if options.jobs < 1:
        parser.error("--jobs must be at least 1")
    return options


def build_one(cache, model_type, send):
    try:
        tiny.build(model_type, cache / model_type)
    except Exception as error:
        send(" ".join(str(error).split()) or repr(error))


def build_all(options, cache):
    """Builds what the cache lacks, and returns why each of the other types cannot be built."""

    def status(model_type):  # written last: empty for a built model, else the reason
        return cache / model_type / "status"

    def is_due(model_type):
        if options.rebuild == "all" or not status(model_type).exists():
            return True
        return options.rebuild == "failed" and status(model_type).read_text()

    due = [model_type for model_type in options.types if is_due(model_type)]
    for model_type in due:
        shutil.rmtree(cache / model_type, ignore_errors=True)
        (cache / model_type).mkdir(parents=True)
    job = functools.partial(build_one, cache)
    for model_type, sent, failure in isolation.each(job, due, options.jobs, options.timeout):
        status(model_type).write_text(failure or "".join(sent))
    return {name: reason for name in options.types if (reason := status(name).read_text())}


def cases_of(options, directory):
    return cases(options.schemes, stacked=(directory / "stacked").exists())


def judge_one(options, cache, scratch, model_type, send):
    (scratch / model_type).mkdir()
    trial = Trial(options.fp8, cache / model_type, scratch / model_type)
    for case in cases_of(options, cache / model_type):
        send(trial.run(case))


def keeps_experts(result):
    share = result.get("expert_share")
    return (
        result["case"] in (DEFAULT, f"{DEFAULT} stacked")
        and share is not None
        and share < LEAST_EXPERT_SHARE
        and result["type"] not in EXPERTS_KEPT
    )


def show(result):
    start = f"{result['type']} [{result['case']}]"
    if result["verdict"] in ("wrong", "refused"):
        print(f"{start} {result['verdict']}: {result['cause']}", flush=True)
    if keeps_experts(result):
        share, ratio = result["expert_share"], result["size_ratio"]
        print(f"{start} experts kept: {share:.0%} are FP8, size ratio {ratio:.2f}", flush=True)


def judge_all(options, cache, scratch, built):
    results = []
    job = functools.partial(judge_one, options, cache, scratch)
    for model_type, sent, failure in isolation.each(job, built, options.jobs, options.timeout):
        shutil.rmtree(scratch / model_type, ignore_errors=True)
        if failure:  # of the case that was under way; the later ones were not tried
            sent.append({"verdict": "wrong", "cause": failure})
        for case, result in zip(cases_of(options, cache / model_type), sent, strict=False):
            if result:
                results.append({"type": model_type, "case": str(case), **result})
                show(results[-1])
    return results


def print_table(options, results):
    row = "{:16} {:>6} {:>6} {:>8} {:>20} {:>20}".format
    print()
    print(row("scheme", "tried", "right", "refused", "nothing to quantize", "wrong/unloadable"))
    for case in map(str, cases(options.schemes, stacked=True)):
        counts = collections.Counter(r["verdict"] for r in results if r["case"] == case)
        columns = [counts[verdict] for verdict in ("right", "refused", "nothing", "wrong")]
        print(row(case, counts.total(), *columns))
    mixtures = [r for r in results if r["case"] == DEFAULT and r.get("expert_share") is not None]
    if mixtures:
        shrunk = sum(r["expert_share"] >= LEAST_EXPERT_SHARE for r in mixtures)
        ratios = [r["size_ratio"] for r in mixtures]
        print(
            f"\n{shrunk} of {len(mixtures)} converted MoEs have FP8 experts under {DEFAULT};"
            f" their outputs are {min(ratios):.2f} to {max(ratios):.2f} of their f32 sources"
        )


def failures(options, built, results):
    if wrong := sum(result["verdict"] == "wrong" for result in results):
        yield f"{wrong} checkpoints are wrong or do not load"
    if kept := {result["type"] for result in results if keeps_experts(result)}:
        yield f"the experts of {len(kept)} architectures are not FP8 under {DEFAULT}"
    if not options.whole:
        if len(built) < len(options.types):
            yield "not every architecture that was asked for could be built"
        return
    if len(built) < LEAST_BUILT:
        yield f"fewer than {LEAST_BUILT} architectures were built"
    verdicts = [result["verdict"] for result in results if result["case"] == DEFAULT]
    if verdicts.count("refused") > MOST_REFUSED * len(verdicts):
        yield f"more than {MOST_REFUSED:.0%} are refused under {DEFAULT}"


def main():
    options, start = parse_arguments(), time.monotonic()
    for module in LAZY_MODULES:
        importlib.import_module(module)
    get_checkpoint_conversion_mapping("llama")  # the first call compiles the whole table
    transformers.logging.set_verbosity(transformers.logging.CRITICAL)
    transformers.logging.disable_progress_bar()
    torch.set_grad_enabled(False)
    gc.freeze()  # or else each process copies the heap when it first collects garbage

    with tempfile.TemporaryDirectory(prefix="fp8-sweep-") as name:
        scratch = Path(name)
        cache = (options.cache or scratch) / f"transformers-{transformers.__version__}"
        unbuilt = build_all(options, cache)
        built = [model_type for model_type in options.types if model_type not in unbuilt]
        if options.build_only or not options.whole:
            for model_type, reason in unbuilt.items():
                print(f"{model_type} cannot be built: {reason}")
        results = [] if options.build_only else judge_all(options, cache, scratch, built)

    gc.unfreeze()
    if results:
        print_table(options, results)
    seconds = time.monotonic() - start
    print(f"{len(built)} of {len(options.types)} architectures built; {seconds:.0f} seconds")
    if options.json:
        report = {"transformers": transformers.__version__, "unbuilt": unbuilt, "results": results}
        options.json.write_text(json.dumps(report, indent=1) + "\n")
    failed = list(failures(options, built, results))
    for failure in failed:
        print(f"FAILED: {failure}")
    return 1 if failed else 0


if __name__ == "__main__":
    sys.exit(main())
