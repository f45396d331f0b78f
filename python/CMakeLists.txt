# The extension module headrace._native. pyproject.toml makes the package the installation prefix.

find_package(Python 3.11 REQUIRED COMPONENTS Interpreter Development.Module)

file(GLOB sources CONFIGURE_DEPENDS extension/*.c)
python_add_library(headrace_python MODULE ${sources})
target_link_libraries(headrace_python PRIVATE headrace Threads::Threads ${CMAKE_DL_LIBS})
set_target_properties(headrace_python PROPERTIES OUTPUT_NAME _native
                      INSTALL_RPATH "$ORIGIN/${CMAKE_INSTALL_LIBDIR}")

# The stable ABI, spelled out because USE_SABI needs a newer CMake than Debian 12 has. Free-threaded
# Python has none, and a "t" after its version.
if(Python_SOABI MATCHES "^cpython-[0-9]+t")
  set_target_properties(headrace_python PROPERTIES SUFFIX .${Python_SOABI}.so)
else()
  target_compile_definitions(headrace_python PRIVATE Py_LIMITED_API=0x030B0000)
  set_target_properties(headrace_python PROPERTIES SUFFIX .abi3.so)
endif()

if(SKBUILD)
  # A launch passes through a small function in each of several files.
  include(CheckIPOSupported)
  check_ipo_supported(RESULT can_inline_across_files)
  set_target_properties(headrace_python PROPERTIES
                        INTERPROCEDURAL_OPTIMIZATION ${can_inline_across_files})
  install(TARGETS headrace_python LIBRARY DESTINATION .)
endif()
