# The extension module headrace._native. pyproject.toml makes the package the installation prefix.

find_package(Python 3.11 REQUIRED COMPONENTS Interpreter Development.SABIModule)

python_add_library(_native MODULE USE_SABI 3.11 WITH_SOABI
  extension/allocate.c
  extension/arguments.c
  extension/buffer.c
  extension/calls.c
  extension/convert.c
  extension/copy.c
  extension/device.c
  extension/event.c
  extension/graph.c
  extension/init.c
  extension/kernel.c
  extension/launch.c
  extension/module.c
  extension/objects.c
  extension/pool.c
  extension/scope.c
  extension/settings.c
  extension/statistics.c
  extension/stream.c)
target_link_libraries(_native PRIVATE headrace Threads::Threads)
set_target_properties(_native PROPERTIES INSTALL_RPATH "$ORIGIN/${CMAKE_INSTALL_LIBDIR}")

if(SKBUILD)
  install(TARGETS _native LIBRARY DESTINATION .)

  # A wheel turns each symbolic link into a copy. So the library goes in under its soname alone,
  # and the name that linkers look for is a script that points to it.
  get_target_property(soversion headrace SOVERSION)
  set_target_properties(headrace PROPERTIES VERSION ${soversion})
  install(CODE "
    set(link \"\$ENV{DESTDIR}\${CMAKE_INSTALL_PREFIX}/${CMAKE_INSTALL_LIBDIR}/libheadrace.so\")
    file(REMOVE \"\${link}\")
    file(WRITE \"\${link}\" \"INPUT(libheadrace.so.${soversion})\\n\")")
endif()
