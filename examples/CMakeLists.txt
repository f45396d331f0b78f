# The C examples. tests/python/test_examples.py runs them.

add_executable(headrace-first first.c)
target_link_libraries(headrace-first PRIVATE headrace)

add_executable(headrace-blas blas.c)
target_link_libraries(headrace-blas PRIVATE headrace ${CMAKE_DL_LIBS})

add_executable(headrace-aclnn aclnn.c)
target_link_libraries(headrace-aclnn PRIVATE headrace ${CMAKE_DL_LIBS})

add_executable(headrace-train train/compare.c train/data.c train/main.c train/ranks.c train/report.c
                              train/step.c train/trainer.c)
headrace_embed(headrace-train train_kernels ${CMAKE_CURRENT_SOURCE_DIR}/train/kernels.c)
target_link_libraries(headrace-train PRIVATE headrace m)

# So that the sanitizers see them.
if(HEADRACE_BUILD_TESTS)
  add_test(NAME example_first COMMAND headrace-first)
  add_test(NAME example_train COMMAND headrace-train --steps 3)
  set(variables HEADRACE_DEVICE=cpu HEADRACE_CACHE_DIR=${CMAKE_CURRENT_BINARY_DIR}/cache)
  set_tests_properties(example_first example_train PROPERTIES ENVIRONMENT "${variables}" TIMEOUT 120)
endif()
