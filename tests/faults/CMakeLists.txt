# Fork, exit, and every call that can fail. docs/guarantees.md says what they show.

headrace_add_test(fork test_fork.c)

# As in tests/opencl.
set(on_pocl OCL_ICD_VENDORS=pocl.icd POCL_CACHE_DIR=${PROJECT_BINARY_DIR}/tests/opencl/pocl-cache
    LSAN_OPTIONS=suppressions=${PROJECT_SOURCE_DIR}/tests/opencl/leaks.supp:print_suppressions=0)
set_property(TEST fork APPEND PROPERTY ENVIRONMENT ${on_pocl})

if(COMMAND run_on_double)
  add_dependencies(test_fork cuda_double)
  run_on_double(fork)
endif()
