# The C tests. tests/python belongs to pytest.

find_package(PkgConfig REQUIRED)
pkg_check_modules(cmocka REQUIRED IMPORTED_TARGET cmocka)

add_library(test_support STATIC c/support/checks.c c/support/fixtures.c c/support/gate.c
                                c/support/plain.c c/support/runner.c)
add_dependencies(test_support headrace_sim)
target_include_directories(test_support PUBLIC c ${PROJECT_SOURCE_DIR}/include)
target_link_libraries(test_support PUBLIC PkgConfig::cmocka Threads::Threads m)
# Call sites are shown as source lines. Clang's -g1 leaves out the names of functions.
target_compile_options(test_support PUBLIC $<IF:$<C_COMPILER_ID:GNU>,-g1,-g>)
if(HEADRACE_SANITIZE)
  target_compile_definitions(test_support PUBLIC HEADRACE_SANITIZED)
endif()

# Builds and registers a cmocka program. It sees only the installed interface, unless WHITE_BOX
# links it to the library's objects and puts src/ on its include path.
function(headrace_add_test name)
  cmake_parse_arguments(PARSE_ARGV 1 arg WHITE_BOX "" "")
  add_executable(test_${name} ${arg_UNPARSED_ARGUMENTS})
  target_link_libraries(test_${name} PRIVATE test_support
                        $<IF:$<BOOL:${arg_WHITE_BOX}>,headrace_objects,headrace>)
  add_test(NAME ${name} COMMAND test_${name})
endfunction()

# Each c/test_<name>.c is one program, and a white box if it includes a header of src/.
file(GLOB programs CONFIGURE_DEPENDS c/test_*.c)
foreach(source IN LISTS programs)
  string(REGEX REPLACE ".*/test_(.*)\\.c" "\\1" name ${source})
  file(STRINGS ${source} private_includes REGEX "^#include \"[a-z]+/")
  if(private_includes)
    headrace_add_test(${name} WHITE_BOX ${source})
  else()
    headrace_add_test(${name} ${source})
  endif()
endforeach()

# The random programs of test_conflicts_random.c again, on two devices and with further variables.
function(add_conflicts_test name devices)
  add_test(NAME ${name} COMMAND test_conflicts_random)
  set_property(TEST ${name} PROPERTY ENVIRONMENT TEST_DEVICES=${devices} ${ARGN})
endfunction()

add_conflicts_test(conflicts_reordered sim:0,sim:1 HEADRACE_SIM=reorder=7,queue_depth=16)
add_conflicts_test(conflicts_staged sim:0,sim:1 HEADRACE_SIM=reorder=8,copy_peer=off,skip_work=off)

# Folders that need more than that: back ends, plug-ins and test doubles.
file(GLOB suites CONFIGURE_DEPENDS */CMakeLists.txt)
foreach(list_file IN LISTS suites)
  get_filename_component(folder ${list_file} DIRECTORY)
  add_subdirectory(${folder})
endforeach()
