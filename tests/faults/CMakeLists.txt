# Fork, exit, and every call that can fail. docs/guarantees.md says what they show.

add_compile_definitions(KERNEL_CACHE="${CMAKE_CURRENT_BINARY_DIR}/kernels"
                        SIM_FOLDER="$<TARGET_FILE_DIR:headrace_sim>"
                        STORED_TRACE="${PROJECT_SOURCE_DIR}/tests/data/format-1.hrtrace")

headrace_add_test(fork test_fork.c)
headrace_add_test(exit test_exit.c)

headrace_add_test(lacking WHITE_BOX test_lacking.c)
target_link_options(test_lacking PRIVATE LINKER:--wrap=dlsym)
target_compile_definitions(test_lacking PRIVATE
  GZIPPED_TRACE="${PROJECT_SOURCE_DIR}/python/headrace/trace/samples/bert_base_infer.csv.gz")

# The library's calls to each function that inject.c defines go there instead.
file(STRINGS inject.c lines REGEX "^(WRAP|DECLARE)\\(")
list(JOIN lines " " lines)
string(REGEX MATCHALL "(WRAP|DECLARE)\\([a-z_]+" wraps "${lines}")
list(TRANSFORM wraps REPLACE ".*\\(" "LINKER:--wrap=")
set_property(DIRECTORY APPEND PROPERTY CMAKE_CONFIGURE_DEPENDS inject.c)

add_library(test_trials OBJECT inject.c intercept.c trial.c)
target_include_directories(test_trials PRIVATE ${PROJECT_SOURCE_DIR}/src)
target_link_libraries(test_trials PUBLIC test_support)
target_link_options(test_trials PUBLIC ${wraps})

add_custom_target(test_faults DEPENDS test_fork test_exit test_lacking)
file(GLOB programs CONFIGURE_DEPENDS test_faults_*.c)
foreach(source IN LISTS programs)
  string(REGEX REPLACE ".*/test_(.*)\\.c" "\\1" name ${source})
  headrace_add_test(${name} WHITE_BOX ${source})
  target_link_libraries(test_${name} PRIVATE test_trials headrace_sim_objects)
  add_dependencies(test_faults test_${name})
endforeach()

# As in tests/opencl.
get_property(tests DIRECTORY PROPERTY TESTS)
set_property(TEST ${tests} APPEND PROPERTY ENVIRONMENT OCL_ICD_VENDORS=pocl.icd
  "POCL_DEVICES=pthread pthread" POCL_CACHE_DIR=${PROJECT_BINARY_DIR}/tests/opencl/pocl-cache
  LSAN_OPTIONS=suppressions=${PROJECT_SOURCE_DIR}/tests/opencl/leaks.supp:print_suppressions=0)

if(COMMAND run_on_double)
  add_compile_definitions(HAS_CUDA_DOUBLE)
  foreach(name IN LISTS tests)
    add_dependencies(test_${name} cuda_double cuda_double_nccl)
    run_on_double(${name} CUDA_DOUBLE_MULTIPROCESSORS=20)
  endforeach()
endif()
