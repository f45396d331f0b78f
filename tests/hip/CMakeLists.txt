# The gpu back end on HIP: against AMD's headers, runtime and compiler, and on a double of the
# runtime. tools/test-hip.sh installs those, and runs the tests that have the label hip.

set(HEADRACE_TEST_HIP "" CACHE PATH "The folder that tools/install-hip.sh makes")
if(NOT EXISTS ${HEADRACE_TEST_HIP}/include/hiprtc.h OR NOT TARGET double_engine)
  return()
endif()
include_directories(SYSTEM ${HEADRACE_TEST_HIP}/include ${CUDA_INCLUDE_DIR})
set(folder ${PROJECT_BINARY_DIR}/hip_double)

# ---- The double ----

add_library(hip_double_hiprtc SHARED double/hiprtc.c)
target_link_libraries(hip_double_hiprtc PRIVATE double_compiler)
set_target_properties(hip_double_hiprtc PROPERTIES OUTPUT_NAME hiprtc SOVERSION 7
                                                   LIBRARY_OUTPUT_DIRECTORY ${folder})

# RCCL has NCCL's functions. Their double calls the engine, so it is in the same library.
add_library(hip_double SHARED double/device.c double/launch.c double/memory.c double/stream.c
                              ../cuda_double/nccl/nccl.c)
target_include_directories(hip_double PUBLIC double ../double)
target_include_directories(hip_double SYSTEM PRIVATE ../cuda/without_runtime
                           ${PROJECT_SOURCE_DIR}/build/cuda/nccl)
target_link_libraries(hip_double PRIVATE double_engine double_hides_cuda rt)
set_target_properties(hip_double PROPERTIES OUTPUT_NAME amdhip64 SOVERSION 7
                                            LIBRARY_OUTPUT_DIRECTORY ${folder})
add_custom_command(TARGET hip_double POST_BUILD COMMAND
                   ${CMAKE_COMMAND} -E create_symlink libamdhip64.so.7 ${folder}/librccl.so.1)
add_dependencies(hip_double hip_double_hiprtc)

# ---- The tests ----

headrace_add_test(hip_declarations WHITE_BOX test_declarations.c)

headrace_add_test(hip_real WHITE_BOX test_real.c ../cuda/sources.c)
target_compile_definitions(test_hip_real PRIVATE PROJECT_FOLDER="${PROJECT_SOURCE_DIR}"
                                                 ROCM="${HEADRACE_TEST_HIP}")

headrace_add_test(hip_double test_double.c)
headrace_add_test(hip_backend test_backend.c)
headrace_add_test(hip_absence test_absence.c)
target_link_libraries(test_hip_double PRIVATE hip_double)
target_link_libraries(test_hip_backend PRIVATE hip_double test_gpu_support)
target_compile_definitions(test_hip_absence PRIVATE BUILD_FOLDER="${PROJECT_BINARY_DIR}")
add_dependencies(test_hip_absence hip_double cuda_double)

add_custom_target(hip_tests DEPENDS test_hip_declarations test_hip_real test_hip_double
                  test_hip_backend test_hip_absence test_cuda_collectives test_conflicts_random
                  headrace-conformance test_faults_device test_faults_exchange test_faults_graph)

function(run_on_hip_double name)
  set_property(TEST ${name} APPEND PROPERTY ENVIRONMENT_MODIFICATION
               LD_LIBRARY_PATH=path_list_prepend:${folder})
  set_property(TEST ${name} APPEND PROPERTY ENVIRONMENT HEADRACE_GPU_DRIVER=hip ROCM_PATH=
               HEADRACE_CACHE_DIR=${CMAKE_CURRENT_BINARY_DIR}/kernels ${ARGN})
endfunction()

run_on_hip_double(hip_backend HIP_DOUBLE_LEAKS=1)
add_test(NAME hip_collectives COMMAND test_cuda_collectives)
run_on_hip_double(hip_collectives HIP_DOUBLE_LEAKS=1)
add_conflicts_test(hip_conflicts gpu:0,gpu:1)
run_on_hip_double(hip_conflicts)
add_conflicts_test(hip_conflicts_with_the_cpu gpu:0,cpu)
run_on_hip_double(hip_conflicts_with_the_cpu)
add_test(NAME hip_conformance COMMAND headrace-conformance gpu)
run_on_hip_double(hip_conformance HIP_DOUBLE_DELAY=100 HIP_DOUBLE_MULTIPROCESSORS=20)
add_test(NAME hip_conformance_on_rdna COMMAND headrace-conformance gpu)
run_on_hip_double(hip_conformance_on_rdna HIP_DOUBLE_ARCHITECTURE=1100 HIP_DOUBLE_WITHOUT=peers)

# Each program of tests/faults that runs on a GPU, but for `pauses`, which needs map_pages.
function(sweep_on_hip_double suite)
  foreach(program IN LISTS ARGN)
    add_test(NAME hip_faults_${program} COMMAND test_faults_${suite} ${program}_on_gpu)
    run_on_hip_double(hip_faults_${program} HIP_DOUBLE_MULTIPROCESSORS=20)
  endforeach()
endfunction()

sweep_on_hip_double(device streams failures limits pools resizes launches copies)
sweep_on_hip_double(graph dynamic planned replayed grouped captured)
sweep_on_hip_double(exchange collectives)

get_property(tests DIRECTORY PROPERTY TESTS)
set_tests_properties(${tests} PROPERTIES LABELS hip)
