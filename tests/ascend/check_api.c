// Holds backends/ascend/api.h to CANN's headers. tests/python/test_ascend.py builds and runs it.
#include "api.h"

#include <acl/acl.h>
#include <stdio.h>

#define SAME_FIELD(ours, our_field, theirs, their_field) \
    _Static_assert(offsetof(ours, our_field) == offsetof(theirs, their_field) && \
                       sizeof((ours){0}.our_field) == sizeof((theirs){0}.their_field) && \
                       sizeof(ours) == sizeof(theirs), \
                   #our_field)

SAME_FIELD(acl_page_properties, handle_type, aclrtPhysicalMemProp, handleType);
SAME_FIELD(acl_page_properties, allocation_type, aclrtPhysicalMemProp, allocationType);
SAME_FIELD(acl_page_properties, attribute, aclrtPhysicalMemProp, memAttr);
SAME_FIELD(acl_page_properties, device, aclrtPhysicalMemProp, location.id);
SAME_FIELD(acl_page_properties, location_type, aclrtPhysicalMemProp, location.type);
SAME_FIELD(acl_page_properties, reserved, aclrtPhysicalMemProp, reserve);
_Static_assert(ACL_MEM_HANDLE_TYPE_NONE == 0 && ACL_MEM_ALLOCATION_TYPE_PINNED == 0, "left zero");

#define acl_page_properties aclrtPhysicalMemProp
#define acl_load_options aclrtBinaryLoadOptions
#define acl_launch_options aclrtLaunchKernelCfg
#define acl_placeholder aclrtPlaceHolderInfo

#define SAME_FUNCTION(result, name, parameters) \
    _Static_assert(__builtin_types_compatible_p(result parameters, __typeof__(name)), #name);
HR_ACL_FUNCTIONS(SAME_FUNCTION)

// Some of their constants are variables.
int main(void) {
    int wrong = 0;
#define SAME_CONSTANT(name, value, ...) \
    if ((name) != (value)) wrong = printf("%s is not %s\n", #name, #value);
    HR_ACL_CONSTANTS(SAME_CONSTANT)
    HR_ACL_FAULTS(SAME_CONSTANT)
    return wrong != 0;
}
