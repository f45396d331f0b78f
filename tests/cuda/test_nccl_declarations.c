// Holds our own declarations of NCCL to NVIDIA's header.
#include "../../backends/gpu/collectives.h"

#include "support.h"

#include <nccl.h>

TEST(constants_have_their_values) {
#define SAME_VALUE(name, value) \
    if ((int)HR_##name != (int)(name)) fail_because("%s is %d, not %d", #name, name, value);
    HR_NCCL_CONSTANTS(SAME_VALUE)
    assert_int_equal(HR_NCCL_OLDEST, NCCL_VERSION(2, 14, 0));
}

TEST(our_configuration_is_the_start_of_theirs) {
    ncclConfig_t theirs = NCCL_CONFIG_INITIALIZER;
    assert_int_equal(theirs.magic, HR_NCCL_MAGIC);
    assert_int_equal(offsetof(nccl_config, size), offsetof(ncclConfig_t, size));
    assert_int_equal(offsetof(nccl_config, magic), offsetof(ncclConfig_t, magic));
    assert_int_equal(offsetof(nccl_config, version), offsetof(ncclConfig_t, version));
    assert_int_equal(offsetof(nccl_config, blocking), offsetof(ncclConfig_t, blocking));
    assert_int_equal(sizeof(hr_comm_id), sizeof(ncclUniqueId));
}

// The layouts agree, so from here on NVIDIA's structs stand for ours.
#define nccl_config ncclConfig_t
#define hr_comm_id ncclUniqueId

TEST(functions_have_their_types) {
    // NOLINTBEGIN(bugprone-macro-parentheses)
#define SAME_TYPE(name, result, parameters) \
    if (!__builtin_types_compatible_p(result parameters, __typeof__(nccl##name))) \
        fail_because("nccl%s is not %s%s", #name, #result, #parameters);
    // NOLINTEND(bugprone-macro-parentheses)
    HR_NCCL_FUNCTIONS(SAME_TYPE)
}
