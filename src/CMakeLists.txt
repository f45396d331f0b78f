# The library. Its objects are a target of their own, so that tests can reach inside.

file(GLOB sources CONFIGURE_DEPENDS */*.c comm/mpi/*.c)
add_library(headrace_objects OBJECT ${sources})
include(host/KernelHeader.cmake)
headrace_embed(headrace_objects hr_kernel_header ${whole_kernel_header})
target_include_directories(headrace_objects PUBLIC . ../include)
target_link_libraries(headrace_objects PUBLIC Threads::Threads ${CMAKE_DL_LIBS})
# The library's calls to its own public functions are direct, and may be inlined.
target_compile_options(headrace_objects PRIVATE -fno-semantic-interposition)

if(HEADRACE_ASSERTIONS OR HEADRACE_SANITIZE)
  target_compile_definitions(headrace_objects PUBLIC HR_ASSERTIONS)
endif()

add_library(headrace SHARED)
add_library(Headrace::headrace ALIAS headrace)
target_link_libraries(headrace PRIVATE headrace_objects)
target_include_directories(headrace INTERFACE $<BUILD_INTERFACE:${PROJECT_SOURCE_DIR}/include>
                                              $<INSTALL_INTERFACE:${CMAKE_INSTALL_INCLUDEDIR}>)

# nodelete: its threads and thread-exit handlers may outlive a dlclose.
set(exports ${CMAKE_CURRENT_SOURCE_DIR}/headrace.map)
target_link_options(headrace PRIVATE LINKER:--version-script=${exports} LINKER:-z,nodelete
                                     LINKER:-Bsymbolic)
set_target_properties(headrace PROPERTIES LINK_DEPENDS ${exports})
if(NOT SKBUILD) # a wheel cannot hold the links that a versioned name needs
  set_target_properties(headrace PROPERTIES VERSION ${PROJECT_VERSION} SOVERSION 0)
endif()
