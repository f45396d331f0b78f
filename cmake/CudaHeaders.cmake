# NVIDIA's headers, which only tests and benchmarks use. tools/install-cuda.sh makes build/cuda.

set(cuda_hints ${PROJECT_SOURCE_DIR}/build/cuda $ENV{CUDA_HOME} /usr/local/cuda)
find_path(CUDA_INCLUDE_DIR cuda.h HINTS ${cuda_hints} PATH_SUFFIXES include)
