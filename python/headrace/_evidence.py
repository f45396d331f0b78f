"""What each back end has and has not run on. A test checks that docs/backends.md agrees."""

from __future__ import annotations

# By the name of its row: what it has run on, and what it has not.
EVIDENCE = {
    "cpu": ("x86-64 CPUs, and aarch64 under qemu.", "Any other real processor."),
    "gpu": (
        "A test double of NVIDIA's driver. The real NVRTC compiles the project's kernels.",
        "Any GPU.",
    ),
    "gpu (hip)": (
        "A test double of AMD's runtime. The real runtime of ROCm 6.3 loads and finds no GPU, and "
        "its hiprtc compiles the project's kernels.",
        "Any GPU.",
    ),
    "opencl": (
        "Two drivers for CPUs, PoCL 3.1 and Intel's 2026.2, with and without shared virtual "
        "memory.",
        "Any GPU or other accelerator.",
    ),
    "npu": (
        "A test double of AscendCL. Its declarations match the headers in torch-npu 2.14.",
        "Any Ascend card, or CANN itself.",
    ),
    "Paddle's plug-ins": (
        "The sample device of Paddle 2.6.2 and 3.3.1, also beside Paddle itself, and a "
        "test double.",
        "Any vendor's plug-in or hardware.",
    ),
    "sim": ("The CPU, as a simulation.", "Any hardware, since it drives none."),
}
