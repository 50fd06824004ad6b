"""Let the official vLLM wheel run on an x86-64 CPU, for tests only.

The wheel has no CPU kernels, and a full CPU build needs sources from elsewhere. So the few kernels that a small
dense model uses are compiled from vLLM's own source distribution into the installed package; torch does the
matrix products. Usage: python build_vllm_cpu.py UNPACKED_SDIST
"""

import re
import runpy
import subprocess
import sys
import sysconfig
from importlib.util import find_spec
from pathlib import Path

KERNELS = ["utils", "cpu_isa", "cpu_attn", "activation", "layernorm", "pos_encoding", "sampling_kernels"]
HEAD_SIZE = 64  # SmolVLM's and SmolLM2's
REGISTRATION = re.compile(r'ops\.(?:def|impl)\(\s*"(\w+).*?\);', re.DOTALL)


def write_units(cpu: Path) -> list[str]:
    """Write the two files to compile: the kernels, and the registration of only those operators that they define."""
    dispatch = runpy.run_path(str(cpu / "generate_cpu_attn_dispatch.py"))
    dispatch["HEAD_DIMS_32"][:] = [HEAD_SIZE]
    dispatch["HEAD_DIMS_16"].clear()
    dispatch["main"]()

    code = "".join((cpu / f"{name}.cpp").read_text() for name in KERNELS)
    bindings = (cpu / "torch_bindings.cpp").read_text()
    undefined = {
        statement[1]
        for statement in REGISTRATION.finditer(bindings)
        if (function := re.search(r"&(?:\w+::)?(\w+)\)", statement[0]))
        and not re.search(rf"^\S.* {function[1]}\(", code, re.MULTILINE)
    }
    (cpu / "few_bindings.cpp").write_text(
        REGISTRATION.sub(lambda s: "" if s[1] in undefined else s[0], bindings)
    )
    (cpu / "few_kernels.cpp").write_text("".join(f'#include "{name}.cpp"\n' for name in KERNELS))
    return ["few_kernels", "few_bindings"]


def main(sdist: Path) -> None:
    """Compile, link, and install under each name that vLLM may look for."""
    sources = sdist.resolve() / "csrc"
    cpu = sources / "cpu"
    torch, vllm = (Path(find_spec(name).origin).parent for name in ("torch", "vllm"))
    includes = [
        sources,
        torch / "include",
        torch / "include/torch/csrc/api/include",
        sysconfig.get_paths()["include"],
    ]
    flags = [
        "-std=c++20",
        "-O2",
        "-w",
        "-fPIC",
        "-fopenmp",
        "-mf16c",
        "-mavx2",
        "-mfma",
        "-DPy_LIMITED_API=3",
    ]
    flags += ["-DVLLM_CPU_EXTENSION", "-DVLLM_NUMA_DISABLED", "-DVLLM_STANDALONE_CPU_MRV2"]
    flags += [f"-I{folder}" for folder in includes]
    units = write_units(cpu)
    compilers = [subprocess.Popen(["g++", *flags, "-c", f"{unit}.cpp"], cwd=cpu) for unit in units]
    if {compiler.wait() for compiler in compilers} != {0}:
        sys.exit("The kernels did not compile.")
    library = vllm / "_C.abi3.so"
    library.unlink(missing_ok=True)  # it may be a hard link into an installer's cache
    linking = [f"-L{torch}/lib", "-ltorch", "-ltorch_cpu", "-lc10", "-o", library]
    subprocess.run(
        ["g++", "-shared", "-fopenmp", *(f"{unit}.o" for unit in units), *linking], cwd=cpu, check=True
    )
    for alias in ("_C_AVX2.abi3.so", "_C_AVX512.abi3.so"):
        (vllm / alias).unlink(missing_ok=True)
        (vllm / alias).symlink_to(library.name)


if __name__ == "__main__":
    main(Path(sys.argv[1]))
