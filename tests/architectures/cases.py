"""The conversions that are tried for one architecture, and the verdict on each."""

import re
import shutil
import subprocess
from typing import NamedTuple

from judge import Fault, Judge
from running import describe
from tensors import expert_share, header, is_expert, is_quantized, size

SCHEMES = ["dynamic", "tensor", "block", "mx", "nvfp4", "mxfp4"]
DEFAULT = "dynamic"
NOTHING_TO_QUANTIZE = re.compile("no Linear weight|no weight would be quantized")


class Case(NamedTuple):
    scheme: str
    # "stacked": the experts are saved as stacks; "exclude": one Linear is kept; "mixed": a copy in
    # bf16 gets FP8 attention
    variant: str = ""

    def __str__(self):
        return f"{self.scheme} {self.variant}".strip()


def cases(schemes, stacked):
    found = [Case(scheme) for scheme in schemes]
    if DEFAULT in schemes:
        found.append(Case(DEFAULT, "exclude"))
    if "nvfp4" in schemes:
        found.append(Case("nvfp4", "mixed"))
    if stacked:
        found += [
            Case(scheme, "stacked") for scheme in (DEFAULT, "block", "nvfp4") if scheme in schemes
        ]
    return found


def last_line(process):
    lines = (process.stderr.strip() or process.stdout.strip()).splitlines()
    return lines[-1][:300] if lines else f"exit status {process.returncode}"


def faults_of(label, check, *arguments):
    try:
        check(*arguments)
    except Fault as fault:
        return [f"{label}{fault}" + (f" {describe(fault.__cause__)}" if fault.__cause__ else "")]
    except Exception as error:
        return [f"{label}does not load: {describe(error)}"]
    return []


class Trial:
    """Converts one built architecture in the directory `scratch`, a case at a time."""

    def __init__(self, program, directory, scratch):
        self.program, self.directory = program, directory
        self.out, self.back = scratch / "out", scratch / "back"
        self.judge = Judge(directory)
        self.middle = None  # a weight that the default scheme quantizes, once that has run

    def fp8(self, *arguments):
        command = [self.program, *arguments, "--server", "embedded", "--threads", "1"]
        return subprocess.run(command, capture_output=True, text=True, errors="replace")

    def in_bf16(self, source):
        copy = shutil.copytree(source, self.out.with_name("bf16"))
        for path in source.glob("*.safetensors"):
            self.fp8("scale", path, copy / path.name, "--dtype", "bf16").check_returncode()
        return copy

    def dequantize(self):
        done = self.fp8("dequantize", self.out, self.back)
        if done.returncode:
            raise Fault(last_line(done))
        self.judge.dequantized(self.back)

    def faults(self, case):
        check = self.judge.weights_only if "fp4" in case.scheme else self.judge.on_cpu
        faults = faults_of("", self.judge.in_bf16 if case.variant == "mixed" else check, self.out)
        if case.scheme == "block":
            faults += faults_of("as on a GPU: ", self.judge.as_on_gpu, self.out)
        # AutoModel misreads some stacked saves before any conversion.
        if case.scheme == DEFAULT and case.variant != "stacked":
            faults += faults_of("AutoModel: ", self.judge.through_base_class, self.out)
        verified = self.fp8("verify", self.out)
        if faults and verified.returncode == 0:
            faults.append("verify passes it")
        elif not faults and verified.returncode:
            faults.append(f"it is right, but verify says: {last_line(verified)}")
        if case.scheme == DEFAULT and case.variant != "exclude":
            faults += faults_of("dequantize: ", self.dequantize)
        return faults

    def run(self, case):
        """A result whose verdict is right, wrong, refused or nothing; None if it does not apply."""
        options = ["--scheme", case.scheme]
        if case.variant == "exclude":
            if self.middle is None:
                return None
            options += ["--exclude", self.middle.removesuffix(".weight")]
        for directory in (self.out, self.back):
            shutil.rmtree(directory, ignore_errors=True)
        source = self.directory / ("stacked" if case.variant == "stacked" else "source")
        if case.variant == "mixed":
            source = self.in_bf16(source)
            options += ["--scheme-for", "o_proj=dynamic"]
            if not any(".o_proj." in name for name in header(source)):
                return None
        done = self.fp8("convert", source, self.out, *options)
        if done.returncode < 0:
            return {"verdict": "wrong", "cause": f"convert died of signal {-done.returncode}"}
        if done.returncode:
            verdict = "nothing" if NOTHING_TO_QUANTIZE.search(done.stderr) else "refused"
            return {"verdict": verdict, "cause": last_line(done)}

        before, after = header(source), header(self.out)
        quantized = sorted(name for name, tensor in after.items() if is_quantized(name, tensor))
        faults = self.faults(case)
        if not quantized:
            faults.append("no tensor is quantized")
        if case == Case(DEFAULT):
            plain = [n for n in quantized if n in before and not is_expert(n, before[n])]
            self.middle = plain[len(plain) // 2] if plain else None
        if case.variant == "exclude":
            if self.middle in quantized:
                faults.append("it is FP8 all the same")
            if faults:
                faults.insert(0, f"with {self.middle} excluded")
        return {
            "verdict": "wrong" if faults else "right",
            "cause": "; ".join(faults),
            "size_ratio": size(self.out) / size(source),
            "expert_share": expert_share(before, after),
        }
