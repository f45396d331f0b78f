# Compilers are given kernel.h from memory, as one text. This puts its parts in place of their
# includes, and names the result in whole_kernel_header.

set(folder ${PROJECT_SOURCE_DIR}/include/headrace)
file(GLOB parts CONFIGURE_DEPENDS RELATIVE ${folder} ${folder}/kernel/*.h)
file(READ ${folder}/kernel.h whole)
set_property(DIRECTORY APPEND PROPERTY CMAKE_CONFIGURE_DEPENDS ${folder}/kernel.h)
foreach(part IN LISTS parts)
  file(READ ${folder}/${part} text)
  string(REPLACE "#include \"${part}\"\n" "${text}" whole "${whole}")
  set_property(DIRECTORY APPEND PROPERTY CMAKE_CONFIGURE_DEPENDS ${folder}/${part})
endforeach()

# Through a copy, so that its time changes only with its text.
set(whole_kernel_header ${PROJECT_BINARY_DIR}/whole_kernel.h)
file(WRITE ${whole_kernel_header}.new "${whole}")
configure_file(${whole_kernel_header}.new ${whole_kernel_header} COPYONLY)
