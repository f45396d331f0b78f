# The npu back end, on a test double of AscendCL. See README.md.

if(NOT CUDA_INCLUDE_DIR OR NOT CMAKE_SYSTEM_PROCESSOR STREQUAL x86_64)
  return()
endif()

set(folder ${PROJECT_BINARY_DIR}/ascend_double)
add_library(ascend_double SHARED double/device.c double/memory.c double/stream.c)
target_link_libraries(ascend_double PRIVATE double_engine double_hides_cuda)
target_include_directories(ascend_double SYSTEM PUBLIC ${CUDA_INCLUDE_DIR})
target_include_directories(ascend_double PUBLIC double ../double)
add_library(ascend_double_operators SHARED double/operators.c)
target_link_libraries(ascend_double_operators PRIVATE ascend_double)
set_target_properties(ascend_double PROPERTIES OUTPUT_NAME ascendcl)
set_target_properties(ascend_double_operators PROPERTIES OUTPUT_NAME opapi)
foreach(library ascend_double ascend_double_operators)
  set_target_properties(${library} PROPERTIES LIBRARY_OUTPUT_DIRECTORY ${folder})
  target_compile_options(${library} PRIVATE -Wno-missing-prototypes) # of entry points
endforeach()

foreach(name backend double)
  headrace_add_test(ascend_${name} test_${name}.c)
  target_link_libraries(test_ascend_${name} PRIVATE ascend_double)
endforeach()

set(variables LD_LIBRARY_PATH=${folder})
add_test(NAME conformance_ascend COMMAND headrace-conformance npu)
add_test(NAME conformance_ascend_older COMMAND headrace-conformance ascend:1 device event limit pool)
add_test(NAME example_aclnn COMMAND headrace-aclnn)
set_property(TEST conformance_ascend PROPERTY ENVIRONMENT ${variables})
set_property(TEST conformance_ascend_older PROPERTY ENVIRONMENT ${variables}
             ASCEND_DOUBLE_CHIP=Ascend310P3)
set_property(TEST example_aclnn PROPERTY ENVIRONMENT ${variables} ASCEND_DOUBLE_LEAKS=1)
if(NOT HEADRACE_SANITIZE) # under which it is slow
  add_conflicts_test(ascend_conflicts npu:0,npu:1 ${variables} ASCEND_DOUBLE_LEAKS=1)
endif()
