# The static planner, against the lower bound and the usual greedy method.
add_executable(bench-plan plan.c)
target_link_libraries(bench-plan PRIVATE headrace)
