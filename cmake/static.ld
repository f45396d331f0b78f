/* How the static library's core is linked into one object. */
SECTIONS {
  /* Call stacks leave out the frames between these; see src/observe/site.c. */
  .text 0 : { HIDDEN(hr_code_start = .); *(.text .text.*) HIDDEN(hr_code_end = .); }
  /* As a shared library's would, its constructors run before the program's. */
  .init_array.00100 0 : { KEEP(*(SORT_BY_INIT_PRIORITY(.init_array.*))) KEEP(*(.init_array)) }
}
