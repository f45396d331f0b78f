# Launches through Headrace, against the same OpenCL driver called directly.
find_package(OpenCL QUIET)
if(OpenCL_FOUND)
  add_executable(bench-opencl-launch launch.c)
  target_link_libraries(bench-opencl-launch PRIVATE headrace OpenCL::OpenCL)
endif()
