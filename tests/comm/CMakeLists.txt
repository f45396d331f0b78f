# Collectives from C, on real MPI. tests/python/test_collectives.py has the wider cases.

find_package(MPI QUIET COMPONENTS C)
if(NOT MPI_C_FOUND)
  add_test(NAME mpi_is_installed COMMAND sh -c
           "echo 'MPI is missing: run tools/install-system.sh test'; exit 1")
  return()
endif()

headrace_add_test(collectives test_collectives.c)
target_link_libraries(test_collectives PRIVATE MPI::MPI_C)
target_compile_definitions(test_collectives PRIVATE PROJECT_FOLDER="${PROJECT_SOURCE_DIR}")

add_executable(test_mpi_declarations declarations.c)
target_include_directories(test_mpi_declarations PRIVATE ${PROJECT_SOURCE_DIR}/src)
target_link_libraries(test_mpi_declarations PRIVATE MPI::MPI_C ${CMAKE_DL_LIBS})
add_test(NAME mpi_declarations COMMAND test_mpi_declarations)
