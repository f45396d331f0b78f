// Telling AddressSanitizer and Valgrind which host memory may be touched. Either is found at run
// time, so only the user's program need be built with it.
#ifndef HR_HOST_MEMORY_TOOLS_H
#define HR_HOST_MEMORY_TOOLS_H

#include "base/common.h"

typedef enum hr_memory_marking {
    HR_MARK_FORBIDDEN,
    HR_MARK_UNDEFINED, // may be touched, but nothing should depend on what it holds
    HR_MARK_DEFINED,
} hr_memory_marking;

bool hr_has_memory_tool(void);
void hr_memory_mark(hr_address start, hr_address end, hr_memory_marking marking);

#endif
