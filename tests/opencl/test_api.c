// Headrace's own declarations of OpenCL, against the real headers. Including both also makes the
// compiler compare the typedefs.
#include "../../backends/opencl/api.h"
#include "support.h"

#include <CL/cl.h>

TEST(constants_have_the_real_values) {
#define CHECK(name, value) \
    if (CL_##name != (value)) fail_because("CL_" #name " is %d, not " #value, (int)CL_##name);
#define CHECK_ERROR(name, value, status) \
    if (CL_##name != (value)) fail_because("CL_" #name " is %d, not " #value, CL_##name);
    HR_CL_CONSTANTS(CHECK)
    HR_CL_ERRORS(CHECK_ERROR)
#undef CHECK
}

TEST(functions_have_the_real_types) {
#define CHECK(result, name, ...) \
    if (!__builtin_types_compatible_p(__typeof__(cl##name), result(__VA_ARGS__))) \
        fail_because("cl" #name " is not " #result "(" #__VA_ARGS__ ")");
    HR_CL_FUNCTIONS(CHECK)
    HR_CL_SVM_FUNCTIONS(CHECK)
#undef CHECK
}

TEST(a_region_has_the_real_layout) {
    assert_int_equal(sizeof(hr_cl_region), sizeof(cl_buffer_region));
    assert_int_equal(offsetof(hr_cl_region, origin), offsetof(cl_buffer_region, origin));
    assert_int_equal(offsetof(hr_cl_region, size), offsetof(cl_buffer_region, size));
}
