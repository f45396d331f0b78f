#!/usr/bin/env bash
# Usage: mpirun.sh RANKS COMMAND...
# Open MPI's mpirun, for tests and benchmarks: on this machine's shared memory and loopback alone,
# with any number of ranks, and as any user.
export OMPI_ALLOW_RUN_AS_ROOT=1 OMPI_ALLOW_RUN_AS_ROOT_CONFIRM=1
export OMPI_MCA_pml=ob1 OMPI_MCA_btl=self,vader OMPI_MCA_osc=sm OMPI_MCA_oob_tcp_if_include=lo
export OMPI_MCA_btl_vader_single_copy_mechanism=none # containers often forbid the others
export OMPI_MCA_plm_rsh_agent=false OMPI_MCA_odls_base_sigkill_timeout=0
export HWLOC_COMPONENTS=-gl,-opencl # which would look for displays and start drivers
exec mpirun --oversubscribe --bind-to none -n "$@"
