// Holds our own declarations of hwloc to its header.
#include "host/hwloc_api.h"

#include "support.h"

#include <hwloc.h>

TEST(constants_have_their_values) {
#define SAME_VALUE(name, value) \
    if ((int)HR_##name != (int)(name)) fail_because("%s is %d, not %d", #name, name, value);
    HR_HWLOC_CONSTANTS(SAME_VALUE)
}

// NOLINTBEGIN(bugprone-macro-parentheses, bugprone-sizeof-expression)
#define SAME_FIELD(ours, theirs, field) \
    assert_int_equal(offsetof(ours, field), offsetof(theirs, field)); \
    assert_int_equal(sizeof((ours *)0)->field, sizeof((theirs *)0)->field)
#define OF_OBJECT(field) SAME_FIELD(hr_hwloc_object, struct hwloc_obj, field)
#define OF_ATTRIBUTES(field) SAME_FIELD(hr_hwloc_attributes, union hwloc_obj_attr_u, field)

TEST(the_fields_that_are_read_have_their_places) {
    OF_OBJECT(type);
    OF_OBJECT(os_index);
    OF_OBJECT(attr);
    OF_OBJECT(logical_index);
    OF_OBJECT(next_cousin);
    OF_OBJECT(parent);
    OF_OBJECT(next_sibling);
    OF_OBJECT(memory_first_child);
    OF_OBJECT(io_first_child);
    OF_OBJECT(nodeset);
    OF_OBJECT(infos);
    OF_OBJECT(infos_count);
    OF_ATTRIBUTES(osdev.type);
    OF_ATTRIBUTES(pcidev.domain);
    OF_ATTRIBUTES(pcidev.bus);
    OF_ATTRIBUTES(pcidev.dev);
    OF_ATTRIBUTES(pcidev.func);
    OF_ATTRIBUTES(pcidev.class_id);
    OF_ATTRIBUTES(pcidev.vendor_id);
    OF_ATTRIBUTES(pcidev.device_id);
    SAME_FIELD(hr_hwloc_info, struct hwloc_info_s, name);
    SAME_FIELD(hr_hwloc_info, struct hwloc_info_s, value);
    assert_int_equal(sizeof(hr_hwloc_info), sizeof(struct hwloc_info_s));
}

// The layouts agree, so from here on hwloc's struct stands for ours.
#define hr_hwloc_object struct hwloc_obj

TEST(functions_have_their_types) {
#define SAME_TYPE(name, result, parameters) \
    if (!__builtin_types_compatible_p(result parameters, __typeof__(hwloc_##name))) \
        fail_because("hwloc_%s is not %s%s", #name, #result, #parameters);
    HR_HWLOC_FUNCTIONS(SAME_TYPE)
}
// NOLINTEND(bugprone-macro-parentheses, bugprone-sizeof-expression)
