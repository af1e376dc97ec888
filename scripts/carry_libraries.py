"""usage: carry_libraries.py UNPACKED_WHEEL CONDA_PREFIX

Copies the libraries that a wheel needs from a conda environment into it, with their notices.

A Python process may hold other versions of the same libraries: PyTorch loads the system's libstdc++
for all to see, and a library that finds half of its symbols in another version can crash. So each
copy gets a name of its own, and so does each symbol that it defines.
"""

import json
import re
import shutil
import subprocess
import sys
import tempfile
from pathlib import Path

# glibc, which must be the system's own.
SYSTEM = re.compile(r"(lib(c|m|dl|rt|pthread|resolv|util)|ld-linux-x86-64)\.so")
# Packages whose code is linked into fp8d's own files.
LINKED_IN = {"cuda-cudart-static_linux-64"}


def run(*command: str | Path) -> str:
    return subprocess.run(command, check=True, text=True, stdout=subprocess.PIPE).stdout


def needed_by(file: Path) -> list[str]:
    return run("patchelf", "--print-needed", file).split()


def private_name(library: str) -> str:
    return "libfp8d_" + library.removeprefix("lib")


def find_libraries(ours: list[Path], prefix: Path) -> dict[str, Path]:
    """The files that ours need, directly or not, by the name that the loader asks for."""
    own_names = {file.name for file in ours}
    found: dict[str, Path] = {}
    waiting = list(ours)
    while waiting:
        for name in needed_by(waiting.pop()):
            if not (SYSTEM.match(name) or name in own_names or name in found):
                found[name] = (prefix / "lib" / name).resolve(strict=True)
                waiting.append(found[name])
    return found


def symbols_to_rename(libraries: list[Path], users: list[Path]) -> set[str]:
    defined = run("nm", "-D", "--defined-only", "--format=just-symbols", *libraries)
    # libstdc++ defines a few functions of libm too, and those must keep their names.
    taken = run("nm", "-D", "--undefined-only", *libraries, *users)
    from_system = re.findall(r"(\S+)@GLIBC_", taken)
    return {symbol.split("@")[0] for symbol in defined.split()} - set(from_system)


def rename_versions(file: Path) -> None:
    """auditwheel takes libstdc++'s symbol versions for the system's, whoever defines them."""
    data = file.read_bytes()
    file.write_bytes(data.replace(b"\0GLIBCXX_", b"\0FP8DCXX_").replace(b"\0CXXABI_", b"\0FP8ABI_"))


def carry(ours: list[Path], libraries: dict[str, Path], folder: Path) -> None:
    copies = [
        Path(shutil.copy(file, folder / private_name(name))) for name, file in libraries.items()
    ]
    run("strip", "--strip-unneeded", *copies, *ours)
    # Each edit by patchelf adds a copy of the table of names, so all libraries go in one.
    renamings = [
        word for name in libraries for word in ("--replace-needed", name, private_name(name))
    ]
    with tempfile.NamedTemporaryFile("w") as table:
        table.writelines(f"{name} fp8d.{name}\n" for name in symbols_to_rename(copies, ours))
        table.flush()
        for file in copies + ours:
            rename_versions(file)
            soname = ["--set-soname", file.name] if file in copies else []
            # RPATH, unlike RUNPATH, comes before LD_LIBRARY_PATH, which may have another libfp8d.
            run(
                "patchelf",
                *soname,
                *renamings,
                "--force-rpath",
                "--set-rpath",
                "$ORIGIN/../lib",
                file,
            )
            run("patchelf", "--rename-dynamic-symbols", table.name, file)


def write_notices(libraries: dict[str, Path], prefix: Path, folder: Path) -> None:
    """Writes each package's licence texts into a folder of its own, and lists the packages."""
    names = {str(file.relative_to(prefix)): private_name(name) for name, file in libraries.items()}
    entries = [
        "This wheel carries code from these conda-forge packages. Their symbols and file names\n"
        "have a prefix; the code is unchanged. Each package's recipe names its source.\n"
    ]
    for record in sorted(prefix.glob("conda-meta/*.json")):
        package = json.loads(record.read_text())
        files = [names.pop(file) for file in package["files"] if file in names]
        if not files and package["name"] not in LINKED_IN:
            continue
        info = Path(package["extracted_package_dir"]) / "info"
        texts = info / "licenses"
        if not texts.exists():  # GCC's packages install theirs
            texts = info.with_name("share") / "licenses"
        shutil.copytree(texts, folder / package["name"])
        entries.append(
            f"{package['name']} {package['version']}\n"
            f"  licence: {package['license']}\n"
            f"  project: {json.loads((info / 'about.json').read_text())['home']}\n"
            f"  package: conda-forge/{package['subdir']}/{package['fn']}\n"
            f"  files:   {', '.join(files) or 'linked into the programs and libfp8d'}\n"
        )
    if names:
        sys.exit(f"no package has a notice for {', '.join(names)}")
    (folder / "NOTICE").write_text("\n".join(entries))


def main(wheel: Path, prefix: Path) -> None:
    ours = [*wheel.glob("fp8d/bin/*"), *wheel.glob("fp8d/lib/*")]
    libraries = find_libraries(ours, prefix)
    carry(ours, libraries, wheel / "fp8d" / "lib")
    (metadata,) = wheel.glob("*.dist-info")
    write_notices(libraries, prefix, metadata / "licenses")


if __name__ == "__main__":
    main(Path(sys.argv[1]), Path(sys.argv[2]).resolve())
