add_executable(bench-alloc replay.c)
target_link_libraries(bench-alloc PRIVATE headrace)
add_dependencies(bench-alloc sim)
