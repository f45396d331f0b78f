// Holds backends/paddle/api.h to Paddle's header. tests/python/test_paddle_plugins.py compiles it.
#include "api.h"

#include <cstdint> // which the header of 2.6 needs, and lacks

#include "paddle/phi/backends/device_ext.h"

#include <type_traits>

// Our spelling of each of their types.
template <class T> struct ours { using type = T; };
template <> struct ours<C_Status> { using type = int; };
template <> struct ours<C_Device> { using type = pd_device *; };
template <> struct ours<C_Stream> { using type = void *; };
template <> struct ours<C_Stream *> { using type = void **; };
template <class Result, class... Parameters> struct ours<Result (*)(Parameters...)> {
    using type = typename ours<Result>::type (*)(typename ours<Parameters>::type...);
};

#define SAME_AS(our_name, name) \
    static_assert(offsetof(pd_table, our_name) == offsetof(C_DeviceInterface, name) && \
                  std::is_same_v<std::decay_t<decltype(pd_table().our_name)>, \
                                 ours<decltype(C_DeviceInterface::name)>::type>)
#define SAME(name) SAME_AS(name, name)

SAME(initialize);
SAME(init_device);
SAME(set_device);
SAME(get_device);
SAME(create_stream);
SAME(destroy_stream);
SAME(synchronize_stream);
SAME(device_memory_allocate);
SAME(device_memory_deallocate);
SAME_AS(copy[PD_TO_DEVICE], memory_copy_h2d);
SAME_AS(copy[PD_TO_HOST], memory_copy_d2h);
SAME_AS(copy[PD_WITHIN_DEVICE], memory_copy_d2d);
SAME_AS(queue_copy[PD_TO_DEVICE], async_memory_copy_h2d);
SAME_AS(queue_copy[PD_TO_HOST], async_memory_copy_d2h);
SAME_AS(queue_copy[PD_WITHIN_DEVICE], async_memory_copy_d2d);
SAME(get_device_count);
SAME(get_device_list);
SAME(device_memory_stats);
SAME(device_extra_padding_size);

static_assert(sizeof(C_DeviceInterface) == TABLE_SIZE && TABLE_SIZE < sizeof(pd_table));
static_assert(sizeof(C_Status) == sizeof(int) && C_SUCCESS == 0);
static_assert(sizeof(C_Device_st) == sizeof(pd_device));
static_assert(offsetof(CustomRuntimeParams, interface) == offsetof(pd_parameters, table));
static_assert(offsetof(CustomRuntimeParams, version) == offsetof(pd_parameters, version));
static_assert(offsetof(CustomRuntimeParams, device_type) == offsetof(pd_parameters, type));
static_assert(offsetof(CustomRuntimeParams, sub_device_type) == offsetof(pd_parameters, subtype));
constexpr size_t sizes[] = {PD_PARAMETER_SIZES};
static_assert(sizeof(CustomRuntimeParams) == sizes[0] || sizeof(CustomRuntimeParams) == sizes[1]);
