# Back ends that are compiled into the library. builtin.c lists them.
file(GLOB sources CONFIGURE_DEPENDS builtin.c cpu/*.c cuda/*.c opencl/*.c)
target_sources(headrace_objects PRIVATE ${sources})

add_subdirectory(sim)
