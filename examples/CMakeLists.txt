# The C examples. tests/python/test_examples.py runs them.

add_executable(headrace-first first.c)
target_link_libraries(headrace-first PRIVATE headrace)

add_executable(headrace-train train/compare.c train/data.c train/main.c train/report.c train/step.c
                              train/trainer.c)
headrace_embed(headrace-train train_kernels ${CMAKE_CURRENT_SOURCE_DIR}/train/kernels.c)
target_link_libraries(headrace-train PRIVATE headrace m)
