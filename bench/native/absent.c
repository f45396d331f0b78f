// What stands in for a peer that was not found. Each of these gives way to the real one.
#include "work.h"

#define ABSENT(function, work_type, work, peer) \
    __attribute__((weak)) void function(race *into, work_type work) { \
        (void)(work); \
        name_as_absent(into, peer); \
    }

ABSENT(enter_tbb_sequence, sequence, work, "oneTBB")
ABSENT(enter_tbb_loops, loops, work, "oneTBB")
ABSENT(enter_tbb_lattice, lattice, shape, "oneTBB")
ABSENT(enter_taskflow_sequence, sequence, work, "Taskflow")
ABSENT(enter_taskflow_lattice, lattice, shape, "Taskflow")
ABSENT(enter_openmp_loops, loops, work, "OpenMP")

__attribute__((weak)) void race_opencl(race *self) { name_as_absent(self, "OpenCL"); }
__attribute__((weak)) void race_cuda_launch(race *self) { name_as_absent(self, "cuda.h"); }
__attribute__((weak)) void race_cuda_replay(race *self) { name_as_absent(self, "cuda.h"); }
