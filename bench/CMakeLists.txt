# Each folder is one benchmark.
file(GLOB benchmarks CONFIGURE_DEPENDS */CMakeLists.txt)
foreach(list_file IN LISTS benchmarks)
  get_filename_component(folder ${list_file} DIRECTORY)
  add_subdirectory(${folder})
endforeach()
