add_executable(bench-record record.c ../native/race.c)
target_link_libraries(bench-record PRIVATE headrace)
