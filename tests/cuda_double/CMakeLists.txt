# Test doubles of the CUDA driver and of NVRTC, in a folder of their own. See README.md.

if(NOT CUDA_INCLUDE_DIR OR NOT CMAKE_SYSTEM_PROCESSOR STREQUAL x86_64)
  message(STATUS "No CUDA double: it needs x86-64 and CUDA's headers (set CUDA_INCLUDE_DIR)")
  return()
endif()

include(Tables.cmake)
set(CMAKE_LIBRARY_OUTPUT_DIRECTORY ${PROJECT_BINARY_DIR}/cuda_double)

add_library(cuda_double_nvrtc SHARED nvrtc/nvrtc.c)
set_target_properties(cuda_double_nvrtc PROPERTIES OUTPUT_NAME nvrtc SOVERSION 13)
target_link_libraries(cuda_double_nvrtc PRIVATE double_compiler)

file(GLOB sources CONFIGURE_DEPENDS driver/*.c)
add_library(cuda_double SHARED ${sources})
set_target_properties(cuda_double PROPERTIES OUTPUT_NAME cuda SOVERSION 1)
target_link_libraries(cuda_double PRIVATE double_engine)
add_dependencies(cuda_double cuda_double_nvrtc)

foreach(library cuda_double cuda_double_nvrtc)
  target_include_directories(${library} SYSTEM PUBLIC ${CUDA_INCLUDE_DIR})
  target_include_directories(${library} PUBLIC . ../double PRIVATE ${CMAKE_CURRENT_BINARY_DIR})
endforeach()

add_library(cuda_double_nccl SHARED nccl/nccl.c)
set_target_properties(cuda_double_nccl PROPERTIES OUTPUT_NAME nccl SOVERSION 2)
target_include_directories(cuda_double_nccl SYSTEM PRIVATE ../cuda/without_runtime
                           ${PROJECT_SOURCE_DIR}/build/cuda/nccl)
target_compile_options(cuda_double_nccl PRIVATE -ftls-model=initial-exec)
target_link_libraries(cuda_double_nccl PRIVATE cuda_double rt)

add_library(cuda_double_cublas SHARED cublas/cublas.c)
set_target_properties(cuda_double_cublas PROPERTIES OUTPUT_NAME cublas SOVERSION 13)
target_link_libraries(cuda_double_cublas PRIVATE cuda_double cuda_double_nvrtc)

file(GLOB programs CONFIGURE_DEPENDS test_*.c)
foreach(source IN LISTS programs)
  string(REGEX REPLACE ".*/test_(.*)\\.c" "cuda_double_\\1" name ${source})
  headrace_add_test(${name} ${source})
  target_link_libraries(test_${name} PRIVATE cuda_double cuda_double_nvrtc ${CMAKE_DL_LIBS})
endforeach()
headrace_embed(test_cuda_double_kernels kernel_header_text ${PROJECT_BINARY_DIR}/whole_kernel.h)
