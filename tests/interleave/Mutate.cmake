# cmake -DROOT=checkout -DWANTED=scenarios_name -DOUTPUT=file -P Mutate.cmake
# Writes the changed copy of a source file for one entry of Mutants.cmake.

function(mutant name verdict old new)
  if(NOT "${scenarios}_${name}" STREQUAL "${WANTED}")
    return()
  endif()
  file(READ ${ROOT}/${file} text)
  string(FIND "${text}" "${old}" first)
  string(FIND "${text}" "${old}" last REVERSE)
  if(first EQUAL -1 OR NOT first EQUAL last)
    message(FATAL_ERROR "The mutant ${name} no longer applies, so please update it in "
                        "tests/interleave/Mutants.cmake. ${file} must have exactly one: ${old}")
  endif()
  string(REPLACE "${old}" "${new}" text "${text}")
  file(WRITE ${OUTPUT} "${text}")
endfunction()

include(${CMAKE_CURRENT_LIST_DIR}/Mutants.cmake)
