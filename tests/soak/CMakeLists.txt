# The soak. `make soak` runs it at length.

add_executable(headrace-soak gauges.c main.c work.c)
target_link_libraries(headrace-soak PRIVATE test_support headrace_objects headrace_sim_objects)

function(expect_soak_to_notice leak complaint)
  add_test(NAME soak_notices_a_leaked_${leak} COMMAND headrace-soak 1e5 ${leak})
  set_tests_properties(soak_notices_a_leaked_${leak} PROPERTIES
                       PASS_REGULAR_EXPRESSION "FAILED: ${complaint}")
endfunction()

if(HEADRACE_SANITIZE)
  add_test(NAME soak COMMAND headrace-soak 5e4)
else()
  add_test(NAME soak COMMAND headrace-soak 5e5)
  expect_soak_to_notice(buffer "resident KiB rose")
  expect_soak_to_notice(event "stamps passed")
  expect_soak_to_notice(stream "threads passed.*queues passed")
  expect_soak_to_notice(descriptor "descriptors passed")
endif()
