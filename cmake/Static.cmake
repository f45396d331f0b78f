# The static library, with the plug-ins that ship with Headrace inside it.
#
# The core is linked into one object first, and so is each plug-in. A program then gets all of the
# core's constructors, and sees no more names than the shared library exports.

set(static_folder ${PROJECT_BINARY_DIR}/static)
file(MAKE_DIRECTORY ${static_folder})
add_library(headrace_static STATIC)
add_library(Headrace::headrace_static ALIAS headrace_static)
set_target_properties(headrace_static PROPERTIES OUTPUT_NAME headrace LINKER_LANGUAGE C
                      ARCHIVE_OUTPUT_DIRECTORY ${CMAKE_LIBRARY_OUTPUT_DIRECTORY})
get_target_property(public_headers headrace INTERFACE_INCLUDE_DIRECTORIES)
target_include_directories(headrace_static INTERFACE ${public_headers})
target_link_libraries(headrace_static INTERFACE pthread ${CMAKE_DL_LIBS})

function(headrace_add_member name)
  cmake_parse_arguments(PARSE_ARGV 1 arg "" "" "TARGETS;LINK;EDIT")
  set(member ${static_folder}/${name}.o)
  list(TRANSFORM arg_TARGETS REPLACE ".+" "$<TARGET_OBJECTS:\\0>" OUTPUT_VARIABLE objects)
  # objcopy cannot edit what link-time optimisation leaves in an object.
  set_target_properties(${arg_TARGETS} PROPERTIES INTERPROCEDURAL_OPTIMIZATION OFF)
  foreach(target IN LISTS arg_TARGETS)
    target_compile_options(${target} PRIVATE -fno-lto)
  endforeach()
  add_custom_command(
    OUTPUT ${member}
    COMMAND ${CMAKE_LINKER} -r ${arg_LINK} -o ${member} ${objects}
    COMMAND ${CMAKE_OBJCOPY} --localize-hidden ${arg_EDIT} ${member}
    DEPENDS ${arg_TARGETS} ${objects}
    COMMAND_EXPAND_LISTS VERBATIM)
  target_sources(headrace_static PRIVATE ${member})
endfunction()

set(entries "")
set(rows "")
get_property(plugins GLOBAL PROPERTY HEADRACE_PLUGINS)
foreach(type IN LISTS plugins)
  headrace_add_member(${type} TARGETS headrace_${type}_objects
                      EDIT --redefine-sym hr_plugin_entry=hr_plugin_entry_${type})
  string(APPEND entries "HR_API const hr_backend *hr_plugin_entry_${type}(const hr_core *core);\n")
  string(APPEND rows "{\"${type}\", hr_plugin_entry_${type}}, ")
endforeach()

file(CONFIGURE OUTPUT ${static_folder}/linked_plugins.c CONTENT [[
#include "device/registry.h"
@entries@
const hr_linked_plugin hr_linked_plugins[] = {@rows@{0}};
]] @ONLY)
add_library(headrace_linked_plugins OBJECT ${static_folder}/linked_plugins.c)
target_link_libraries(headrace_linked_plugins PRIVATE headrace_objects)

headrace_add_member(core TARGETS headrace_objects headrace_linked_plugins
                    LINK -T ${CMAKE_CURRENT_LIST_DIR}/static.ld)
