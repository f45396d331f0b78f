# The conformance suite. It ships, so it uses the public interface and nothing else.

file(GLOB cases CONFIGURE_DEPENDS cases/*.c)
add_executable(headrace-conformance checks.c fixtures.c gate.c main.c worker.c ${cases})
headrace_embed(headrace-conformance kernel_source kernels.c)
target_include_directories(headrace-conformance PRIVATE .)
target_link_libraries(headrace-conformance PRIVATE headrace Threads::Threads m)

file(RELATIVE_PATH libraries ${CMAKE_INSTALL_FULL_BINDIR} ${CMAKE_INSTALL_FULL_LIBDIR})
set_target_properties(headrace-conformance PROPERTIES INSTALL_RPATH "$ORIGIN/${libraries}")
if(NOT PROJECT_IS_TOP_LEVEL AND NOT HEADRACE_INSTALL)
  set_target_properties(headrace-conformance PROPERTIES EXCLUDE_FROM_ALL ON)
endif()
