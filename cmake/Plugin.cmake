# A back end that ships with Headrace as a plug-in. Like any plug-in, it sees the public headers and
# links to nothing of Headrace's. The core loads it when a device of its type is named: from
# headrace/ beside the shared library, or from within the static one.

# Makes the targets headrace_<type> and headrace_<type>_objects. Give further options to the second.
function(headrace_add_plugin type)
  set(plugin headrace_${type})
  add_library(${plugin}_objects OBJECT ${ARGN})
  target_include_directories(${plugin}_objects PUBLIC ${PROJECT_SOURCE_DIR}/include)
  target_link_libraries(${plugin}_objects PUBLIC Threads::Threads ${CMAKE_DL_LIBS})

  add_library(${plugin} MODULE)
  target_link_libraries(${plugin} PRIVATE ${plugin}_objects)
  set_target_properties(${plugin} PROPERTIES PREFIX "" OUTPUT_NAME ${type}
                        LIBRARY_OUTPUT_DIRECTORY ${CMAKE_LIBRARY_OUTPUT_DIRECTORY}/headrace)
  add_dependencies(headrace ${plugin})
  set_property(GLOBAL APPEND PROPERTY HEADRACE_PLUGINS ${type})
endfunction()
