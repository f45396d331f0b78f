# The locks, counters and queues on a model of a machine (model.h), whole and with steps taken out.

# The model takes the place of the sanitizer's run-time library, and mutants must not be counted.
if(HEADRACE_SANITIZE OR CMAKE_C_FLAGS MATCHES coverage)
  return()
endif()

set(CMAKE_RUNTIME_OUTPUT_DIRECTORY ${CMAKE_CURRENT_BINARY_DIR})
include_directories(${PROJECT_SOURCE_DIR}/include ${PROJECT_SOURCE_DIR}/src
                    ${PROJECT_SOURCE_DIR}/backends ${PROJECT_SOURCE_DIR}/backends/cpu)
add_library(interleave_model STATIC library.c memory.c scheduler.c)
add_custom_target(test_interleave)

function(add_scenarios target source)
  add_executable(${target} ${source} ${ARGN})
  # What no scenario reaches is dropped, and needs no stand-in.
  target_compile_options(${target} PRIVATE -O1 -fsanitize=thread -ffunction-sections)
  target_link_options(${target} PRIVATE LINKER:--gc-sections)
  target_link_libraries(${target} PRIVATE interleave_model)
  add_dependencies(test_interleave ${target})
endfunction()

foreach(scenarios counter mutex queue workers)
  add_scenarios(interleave_${scenarios} ${scenarios}.c)
  add_test(NAME interleave_${scenarios} COMMAND interleave_${scenarios})
endforeach()

# A mutant's copy of the file comes first on its include path. It is given more seeds than the real
# code, so that being caught does not hang on one compiler's luck; most need fewer than a hundred.
function(mutant name verdict old new)
  set(target mutant_${scenarios}_${name})
  set(folder ${CMAKE_CURRENT_BINARY_DIR}/${target}.source)
  string(REGEX REPLACE "^[a-z]+/(.*)" "${folder}/\\1" copy ${file})
  add_custom_command(
    OUTPUT ${copy}
    COMMAND ${CMAKE_COMMAND} -DROOT=${PROJECT_SOURCE_DIR} -DWANTED=${scenarios}_${name}
            -DOUTPUT=${copy} -P ${CMAKE_CURRENT_SOURCE_DIR}/Mutate.cmake
    DEPENDS Mutate.cmake Mutants.cmake ${PROJECT_SOURCE_DIR}/${file})
  set_property(SOURCE ${copy} PROPERTY HEADER_FILE_ONLY ON)
  add_scenarios(${target} ${scenarios}.c ${copy})
  target_include_directories(${target} BEFORE PRIVATE ${folder})
  target_compile_options(${target} PRIVATE -w)
  set_property(TARGET ${target} PROPERTY EXPORT_COMPILE_COMMANDS OFF)
  add_test(NAME ${target} COMMAND ${target} 20000)
  set_property(TEST ${target} PROPERTY PASS_REGULAR_EXPRESSION "thread [0-9]: (${verdict})")
endfunction()

include(Mutants.cmake)
