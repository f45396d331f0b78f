# What the vendors' test doubles share. See README.md.

if(NOT CUDA_INCLUDE_DIR OR NOT CMAKE_SYSTEM_PROCESSOR STREQUAL x86_64)
  return()
endif()

file(GLOB sources CONFIGURE_DEPENDS engine/*.c)
add_library(double_engine OBJECT ${sources})
target_include_directories(double_engine PUBLIC engine)
target_include_directories(double_engine SYSTEM PUBLIC ${CUDA_INCLUDE_DIR})
# gcc 12's leak checker can crash on thread-local storage that is allocated after dlopen.
target_compile_options(double_engine PUBLIC -ftls-model=initial-exec)
# A sanitizer would have to be told of every switch of stacks, which is slow.
set_source_files_properties(engine/block.c PROPERTIES COMPILE_OPTIONS "-fno-sanitize=all;-O2")

# For any double but CUDA's, which is to export none of the engine's operations.
add_library(double_hides_cuda INTERFACE)
target_link_options(double_hides_cuda INTERFACE
                    LINKER:--version-script=${CMAKE_CURRENT_SOURCE_DIR}/hides_cuda.map)

add_library(double_compiler OBJECT compiler/build.c)
target_include_directories(double_compiler PUBLIC compiler)
headrace_embed(double_compiler kernel_abi_text kernel_abi.h)
headrace_embed(double_compiler prelude_text compiler/prelude.h)

foreach(part double_engine double_compiler)
  set_target_properties(${part} PROPERTIES POSITION_INDEPENDENT_CODE ON)
  target_include_directories(${part} PUBLIC .)
  target_link_libraries(${part} PUBLIC Threads::Threads ${CMAKE_DL_LIBS})
  target_link_options(${part} INTERFACE LINKER:-z,nodelete LINKER:-Bsymbolic)
endforeach()
