# The races that are written in C, and whichever of their peers are found.
add_executable(bench-native absent.c crowd.c dispatch.c launch.c main.c parallel.c race.c replay.c
                            ring.c work.c)
target_link_libraries(bench-native PRIVATE headrace Threads::Threads)
add_dependencies(bench-native headrace_sim)

function(add_peer source)
  target_sources(bench-native PRIVATE ${source})
  target_link_libraries(bench-native PRIVATE ${ARGN})
endfunction()

find_package(OpenCL QUIET)
if(OpenCL_FOUND)
  add_peer(opencl.c OpenCL::OpenCL)
endif()

if(CUDA_INCLUDE_DIR)
  add_peer(cuda.c ${CMAKE_DL_LIBS})
  target_include_directories(bench-native SYSTEM PRIVATE ${CUDA_INCLUDE_DIR})
endif()

find_package(OpenMP QUIET COMPONENTS C)
if(OpenMP_C_FOUND)
  add_peer(openmp.c OpenMP::OpenMP_C)
endif()

include(CheckLanguage)
check_language(CXX)
if(NOT CMAKE_CXX_COMPILER)
  return()
endif()
enable_language(CXX)
set_target_properties(bench-native PROPERTIES CXX_STANDARD 20)

find_path(TASKFLOW_INCLUDE_DIR taskflow/taskflow.hpp PATHS ${PROJECT_SOURCE_DIR}/build/taskflow/include)
if(TASKFLOW_INCLUDE_DIR)
  add_peer(taskflow.cpp)
  target_include_directories(bench-native SYSTEM PRIVATE ${TASKFLOW_INCLUDE_DIR})
endif()

find_package(TBB QUIET)
if(TBB_FOUND)
  add_peer(tbb.cpp TBB::tbb)
endif()
