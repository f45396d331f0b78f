# The fuzz targets: for libFuzzer where tools/fuzz.sh builds them, and else on their seeds alone.

pkg_check_modules(zlib REQUIRED IMPORTED_TARGET zlib)
file(GLOB targets CONFIGURE_DEPENDS fuzz_*.c)
set(sources fuzz.c graph_calls.c ${targets} ${PROJECT_SOURCE_DIR}/python/extension/pickle_screen.c)

include_directories(${PROJECT_SOURCE_DIR}/backends ${PROJECT_SOURCE_DIR}/python/extension)
link_libraries(headrace_sim_objects PkgConfig::zlib)

if(CMAKE_C_FLAGS MATCHES fuzzer-no-link)
  add_executable(headrace-fuzz main.c ${sources})
  target_compile_definitions(headrace-fuzz PRIVATE HEADRACE_LIBFUZZER)
  target_link_options(headrace-fuzz PRIVATE -fsanitize=fuzzer)
  target_link_libraries(headrace-fuzz PRIVATE test_support headrace_objects)
else()
  headrace_add_test(fuzz_seeds WHITE_BOX ${sources})
endif()
