# Back ends that are compiled into the library. builtin.c lists them.
file(GLOB sources CONFIGURE_DEPENDS builtin.c cpu/*.c cuda/*.c opencl/*.c)
target_sources(headrace_objects PRIVATE ${sources})

if(EXISTS ${CMAKE_CURRENT_SOURCE_DIR}/sim/CMakeLists.txt)
  add_subdirectory(sim)
endif()
