# Fused collectives against separate ones, and both against MPI itself.
find_package(MPI QUIET COMPONENTS C)
if(MPI_C_FOUND)
  add_executable(bench-comm fused.c)
  target_link_libraries(bench-comm PRIVATE headrace MPI::MPI_C)
endif()
