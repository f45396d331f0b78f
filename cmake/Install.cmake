# The library with its plug-ins and headers, and what find_package(Headrace) and pkg-config look for.

include(CMakePackageConfigHelpers)

set(package_folder ${CMAKE_INSTALL_LIBDIR}/cmake/Headrace)

install(TARGETS headrace EXPORT Headrace)
if(HEADRACE_BUILD_STATIC)
  install(TARGETS headrace_static EXPORT Headrace)
endif()
get_property(plugins GLOBAL PROPERTY HEADRACE_PLUGINS)
list(TRANSFORM plugins PREPEND headrace_)
install(TARGETS ${plugins} LIBRARY DESTINATION ${CMAKE_INSTALL_LIBDIR}/headrace)
install(TARGETS headrace-conformance)
install(DIRECTORY include/headrace TYPE INCLUDE)
install(EXPORT Headrace NAMESPACE Headrace:: FILE HeadraceConfig.cmake DESTINATION ${package_folder})

write_basic_package_version_file(HeadraceConfigVersion.cmake COMPATIBILITY AnyNewerVersion)
install(FILES ${PROJECT_BINARY_DIR}/HeadraceConfigVersion.cmake DESTINATION ${package_folder})

# Paths are relative to the file itself, so that an installation may be moved.
file(RELATIVE_PATH headers_from_pkgconfig ${CMAKE_INSTALL_FULL_LIBDIR}/pkgconfig
     ${CMAKE_INSTALL_FULL_INCLUDEDIR})
configure_file(cmake/headrace.pc.in headrace.pc @ONLY)
install(FILES ${PROJECT_BINARY_DIR}/headrace.pc DESTINATION ${CMAKE_INSTALL_LIBDIR}/pkgconfig)
