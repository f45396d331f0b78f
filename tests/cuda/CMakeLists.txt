# The gpu back end: against NVIDIA's headers and NVRTC, and on the double of the driver.

find_library(NVRTC_LIBRARY libnvrtc.so.13 HINTS ${cuda_hints} PATH_SUFFIXES lib64 lib)
if(NOT CUDA_INCLUDE_DIR OR NOT NVRTC_LIBRARY)
  add_test(NAME cuda_is_installed COMMAND sh -c
           "echo 'cuda.h or libnvrtc.so.13 is missing: run tools/install-cuda.sh'; exit 1")
  return()
endif()
include_directories(SYSTEM ${CUDA_INCLUDE_DIR})

function(search_first folder)
  set_property(TEST ${ARGN} APPEND PROPERTY ENVIRONMENT_MODIFICATION
               LD_LIBRARY_PATH=path_list_prepend:${folder})
endfunction()

headrace_add_test(cuda_declarations WHITE_BOX test_declarations.c)

headrace_add_test(nccl_declarations WHITE_BOX test_nccl_declarations.c)
target_include_directories(test_nccl_declarations SYSTEM BEFORE PRIVATE without_runtime
                           ${PROJECT_SOURCE_DIR}/build/cuda/nccl)

headrace_add_test(cuda_nvrtc WHITE_BOX test_nvrtc.c sources.c)
target_compile_definitions(test_cuda_nvrtc PRIVATE PROJECT_FOLDER="${PROJECT_SOURCE_DIR}")
get_filename_component(nvrtc_folder ${NVRTC_LIBRARY} DIRECTORY)
search_first(${nvrtc_folder} cuda_nvrtc)
set_property(TEST cuda_nvrtc APPEND PROPERTY ENVIRONMENT
             LSAN_OPTIONS=suppressions=${CMAKE_CURRENT_SOURCE_DIR}/leaks.supp:print_suppressions=0)

if(NOT CMAKE_SYSTEM_PROCESSOR STREQUAL x86_64)
  add_test(NAME cuda_on_the_double COMMAND sh -c
           "echo 'skipped: the CUDA double needs x86-64'; exit 77")
  set_tests_properties(cuda_on_the_double PROPERTIES SKIP_RETURN_CODE 77)
  return()
endif()

# The double aborts on any misuse. What it compiles stays out of the user's cache.
function(run_on_double name)
  search_first($<TARGET_FILE_DIR:cuda_double> ${name})
  set_property(TEST ${name} APPEND PROPERTY ENVIRONMENT CUDA_DOUBLE_DEVICES=2
               HEADRACE_CACHE_DIR=${CMAKE_CURRENT_BINARY_DIR}/kernels ${ARGN})
endfunction()

add_library(test_gpu_support STATIC gpu.c)
target_link_libraries(test_gpu_support PUBLIC test_support ${CMAKE_DL_LIBS})

# tools/gpu-check.sh also runs all but the last three on a real GPU.
foreach(name collectives allocator sharing work graphs limits patches refusals releases)
  headrace_add_test(cuda_${name} WHITE_BOX test_${name}.c)
  target_link_libraries(test_cuda_${name} PRIVATE test_gpu_support)
  add_dependencies(test_cuda_${name} cuda_double)
  run_on_double(cuda_${name} CUDA_DOUBLE_LEAKS=1)
endforeach()

# There they are built with a stand-in for cmocka, which must have all that they use.
add_test(NAME cuda_without_cmocka WORKING_DIRECTORY ${PROJECT_SOURCE_DIR}/tests COMMAND sh -c
         "'${CMAKE_C_COMPILER}' -fsyntax-only -Werror=implicit-function-declaration -D_GNU_SOURCE \
          -I../include -Ic -Icuda/without_cmocka -isystem '${CUDA_INCLUDE_DIR}' c/support/*.c \
          cuda/gpu.c $(grep -l '^#include .gpu.h' cuda/test_*.c | \
                       grep -v -e patches -e refusals -e releases)")

add_dependencies(test_cuda_collectives cuda_double_nccl)
add_dependencies(test_cuda_releases cuda_double_nccl)

add_conflicts_test(cuda_conflicts gpu:0,gpu:1)
run_on_double(cuda_conflicts)
add_conflicts_test(cuda_conflicts_with_the_cpu gpu:0,cpu)
run_on_double(cuda_conflicts_with_the_cpu)

add_test(NAME cuda_conformance COMMAND headrace-conformance gpu)
run_on_double(cuda_conformance CUDA_DOUBLE_DELAY=100 CUDA_DOUBLE_MULTIPROCESSORS=20)
add_test(NAME cuda_conformance_on_a_bare_driver COMMAND headrace-conformance gpu)
run_on_double(cuda_conformance_on_a_bare_driver CUDA_DOUBLE_WITHOUT=mapping,peers)
