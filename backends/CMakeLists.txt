# Back ends that are compiled into the library. builtin.c lists them.
file(GLOB sources CONFIGURE_DEPENDS builtin.c cpu/*.c gpu/*.c cuda/*.c hip/*.c opencl/*.c
                                    ascend/*.c paddle/*.c)
target_sources(headrace_objects PRIVATE ${sources})

add_subdirectory(sim)

# A replay's inner loop is a tenth slower if it lies across two cache lines.
if(CMAKE_C_COMPILER_ID STREQUAL GNU)
  set_property(SOURCE cpu/graph.c TARGET_DIRECTORY headrace_objects
               PROPERTY COMPILE_OPTIONS -falign-jumps=64)
endif()
