# The adapter for Paddle's plug-ins, on a double of one. tests/python/test_paddle_plugins.py tries
# Paddle's own sample.

set(root ${CMAKE_CURRENT_BINARY_DIR})
function(add_paddle_double type parameters_size folder)
  add_library(paddle_double_${type} SHARED plugin.c)
  target_compile_definitions(paddle_double_${type} PRIVATE TYPE="${type}"
                             PARAMETERS_SIZE=${parameters_size})
  target_compile_options(paddle_double_${type} PRIVATE -ftls-model=initial-exec)
  set_target_properties(paddle_double_${type} PROPERTIES PREFIX "" OUTPUT_NAME ${type}
                        LIBRARY_OUTPUT_DIRECTORY ${root}/${folder})
  add_dependencies(test_paddle paddle_double_${type})
endfunction()

headrace_add_test(paddle test_paddle.c)
add_paddle_double(Newer 96 good)
add_paddle_double(older 88 good)
add_paddle_double(unknown 104 bad)
add_paddle_double(npu 96 bad)
add_paddle_double(cpu 96 bad)
target_compile_definitions(test_paddle PRIVATE ROOT="${root}")
target_link_libraries(test_paddle PRIVATE paddle_double_Newer)

set(variables CUSTOM_DEVICE_ROOT=${root}/good)
add_test(NAME conformance_paddle COMMAND headrace-conformance newer)
set_property(TEST conformance_paddle PROPERTY ENVIRONMENT ${variables})
if(NOT HEADRACE_SANITIZE) # under which they are slow
  add_test(NAME conformance_paddle_streamless COMMAND headrace-conformance older:1)
  set_property(TEST conformance_paddle_streamless PROPERTY ENVIRONMENT ${variables}
               PADDLE_DOUBLE=streamless)
  add_conflicts_test(paddle_conflicts newer:0,older:1 ${variables})
endif()
