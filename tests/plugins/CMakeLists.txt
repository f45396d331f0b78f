# Plug-in loading, the simulator, and the conformance suite.

# Each variant is variants.c and a name. not_a_plugin is the name alone.
set(variants_folder ${CMAKE_CURRENT_BINARY_DIR}/variants)
set(variants crashing_fill declining early_fence idle_wait inline_call leaky_unmap misaligned
             named_cpu named_sim newer_major no_queue_launch null_handle older_table patches_only
             short_copy short_fill short_launch slow_clock)
add_library(variant_objects OBJECT variants.c)
target_include_directories(variant_objects PRIVATE ${PROJECT_SOURCE_DIR}/include)
target_compile_definitions(variant_objects PRIVATE SIM_PATH="$<TARGET_FILE:headrace_sim>")
foreach(name IN LISTS variants ITEMS not_a_plugin)
  file(CONFIGURE OUTPUT ${name}.c CONTENT "const char variant_name[] = \"${name}\";\n")
  add_library(variant_${name} MODULE ${CMAKE_CURRENT_BINARY_DIR}/${name}.c)
  set_target_properties(variant_${name} PROPERTIES PREFIX "" OUTPUT_NAME ${name}
                        LIBRARY_OUTPUT_DIRECTORY ${variants_folder})
  if(name IN_LIST variants)
    target_link_libraries(variant_${name} PRIVATE variant_objects ${CMAKE_DL_LIBS})
  endif()
  list(APPEND variant_targets variant_${name})
endforeach()

foreach(name conformance_program plugin_loading sim sim_faults sim_limits sim_misuse
             sim_register)
  headrace_add_test(${name} test_${name}.c)
  target_compile_definitions(test_${name} PRIVATE
    SIM_PATH="$<TARGET_FILE:headrace_sim>" VARIANTS="${variants_folder}"
    CONFORMANCE="$<TARGET_FILE:headrace-conformance>")
  target_link_libraries(test_${name} PRIVATE ${CMAKE_DL_LIBS})
  add_dependencies(test_${name} headrace_sim headrace-conformance ${variant_targets})
endforeach()

function(add_conformance_test name device)
  add_test(NAME conformance_${name} COMMAND headrace-conformance ${device})
  set(variables HEADRACE_CACHE_DIR=${CMAKE_CURRENT_BINARY_DIR}/cache ${ARGN})
  set_tests_properties(conformance_${name} PROPERTIES ENVIRONMENT "${variables}")
endfunction()

add_conformance_test(cpu cpu)
add_conformance_test(sim sim HEADRACE_SIM=)
add_conformance_test(sim_reordering sim:1 HEADRACE_SIM=reorder=1,unit_group=4)
add_conformance_test(sim_without_pages sim HEADRACE_SIM=reorder=2,map_pages=off)
if(NOT HEADRACE_SANITIZE) # under which they are slow
  add_conformance_test(sim_with_padding sim HEADRACE_SIM=padding=600)
  add_conformance_test(sim_without_compiler sim
                       HEADRACE_SIM=reorder=3,compiler=off,padding=32,map_pages=off)
endif()

# The table ends with its required functions, so the core's fallbacks do all the rest.
set(nothing host_kernels map_pages pin_memory prioritize time skip_work call_native copy_peer
            block_calls limit_units take_tables)
list(JOIN nothing =off, nothing)
add_conformance_test(older_table older_table HEADRACE_SIM=${nothing}=off
                     HEADRACE_PLUGIN_PATH=${variants_folder}/older_table.so)
