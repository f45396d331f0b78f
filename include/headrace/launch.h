// Modules, kernels and launches. kernel.h is the other side: how kernels are written.
#ifndef HEADRACE_LAUNCH_H
#define HEADRACE_LAUNCH_H

#include <headrace/status.h>

HR_BEGIN_DECLS

// ---- Modules ----

typedef enum hr_module_format {
    HR_MODULE_SOURCE = 0, // C, CUDA, HIP or OpenCL C, which may include <headrace/kernel.h>
    HR_MODULE_BINARY = 1, // a shared library, PTX, a cubin or an OpenCL program binary
} hr_module_format;

typedef struct hr_module_desc {
    size_t struct_size;
    const char *name; // for messages; may be NULL
    hr_module_format format;
    const void *data;
    size_t size;         // for source, 0 means up to the first NUL
    const char *options; // for the compiler, separated by spaces; may be NULL
} hr_module_desc;

// Compiles and loads code for `device`. What is compiled is cached on disk. All of `desc` is
// copied.
HR_API hr_status hr_module_create(hr_device *device, const hr_module_desc *desc,
                                  hr_module **out_module);
HR_API hr_status hr_module_create_from_source(hr_device *device, const char *source,
                                              hr_module **out_module);
HR_API void hr_module_retain(hr_module *module);
HR_API void hr_module_release(hr_module *module);
HR_API hr_device *hr_module_device(const hr_module *module);

// ---- Kernels ----

// The most that a signature may have on a device whose `max_parameters` is 0.
#define HR_MAX_PARAMETERS 64

typedef enum hr_parameter_kind {
    HR_PARAMETER_IN = 1,    // a buffer that is read
    HR_PARAMETER_OUT = 2,   // a buffer that is written
    HR_PARAMETER_INOUT = 3, // both
    HR_PARAMETER_I32 = 4,
    HR_PARAMETER_I64 = 5,
    HR_PARAMETER_U32 = 6,
    HR_PARAMETER_U64 = 7,
    HR_PARAMETER_F32 = 8,
    HR_PARAMETER_F64 = 9,
} hr_parameter_kind;

typedef struct hr_parameter {
    hr_parameter_kind kind;
    const char *name;
    const char *element_type; // of a buffer, such as "float"; empty if not declared
} hr_parameter;

// Owned by its kernel. The library may append fields.
typedef struct hr_kernel_info {
    const char *name;
    const char *signature;
    const hr_parameter *parameters;
    uint32_t parameter_count;
    bool portable; // made with the macros of kernel.h
    bool grouped;  // a whole group of lanes works on each item
    int64_t grain; // the fewest items worth a CPU thread of their own
    bool is_matrix;
    const char *const *extents; // for each parameter, such as "items * width"; empty if it has none
    const bool *is_table;       // for each parameter; the kind of a table is that of its members
} hr_kernel_info;

typedef union hr_value hr_value; // both are defined in kernel.h
typedef struct hr_tile hr_tile;

// A kernel on a device with HR_CAN_HOST_KERNELS. It is called for disjoint tiles of the launch's
// range, from several threads, which it must not count on running at the same time.
typedef void (*hr_kernel_function)(const hr_value *arguments, hr_tile *tile);

// The library may append fields.
typedef struct hr_native_call {
    const hr_value *arguments;
    int64_t items;
    void *stream; // the driver's own handle, or NULL where the device is the host
    void *user;
    void *workspace; // these two only in a graph's node that asks for a workspace
    size_t workspace_size;
} hr_native_call;

// Hands work to a vendor's library. Where the device has streams of its own, it is called during
// the launch and queues its work on `call->stream`. Otherwise it is called once, in stream order,
// and does the work. On a device of Paddle's it is called in stream order too, but may queue its
// work on `call->stream`. In each case it fails by returning hr_fail(...), and must not call
// Headrace on the stream that it was launched on. A driver's graph replays what the function
// queued, and calls it again only when its arguments change.
typedef hr_status (*hr_native_function)(const hr_native_call *call);

// Give exactly one of `module`, `function` and `native`.
typedef struct hr_kernel_desc {
    size_t struct_size;
    const char *name;
    // The parameters, as in "inout float y[items * width], f32 scale, i64 width": a kind (in, out,
    // inout, i32, i64, u32, u64, f32, f64) and a name. A buffer may have an element type between
    // them, and after them an extent, as kernel.h describes. A table of buffers is in_table,
    // out_table or inout_table, and its extent counts members. NULL for a module's kernel that was
    // made with kernel.h, which knows its own.
    const char *signature;
    hr_module *module;
    hr_kernel_function function;
    hr_native_function native;
    void *user; // for `native`, and for `release`, which is not called if creation fails
    hr_release_function release;
    int64_t grain;  // 0: a few thousand for HR_KERNEL, and 1 for any other
    bool is_matrix; // it is matrix work, which has a compute limit of its own; see limit.h
} hr_kernel_desc;

// With a module, `device` may be NULL. The kernel retains the module.
HR_API hr_status hr_kernel_create(hr_device *device, const hr_kernel_desc *desc,
                                  hr_kernel **out_kernel);
HR_API hr_status hr_kernel_create_from_module(hr_module *module, const char *name,
                                              hr_kernel **out_kernel);
HR_API void hr_kernel_retain(hr_kernel *kernel);
HR_API void hr_kernel_release(hr_kernel *kernel);
HR_API hr_device *hr_kernel_device(const hr_kernel *kernel);
HR_API const hr_kernel_info *hr_kernel_get_info(const hr_kernel *kernel); // its name and parameters

// ---- Arguments ----

typedef enum hr_arg_kind {
    HR_ARG_BUFFER = 1,
    HR_ARG_INT = 2,
    HR_ARG_UINT = 3,
    HR_ARG_FLOAT = 4,
    HR_ARG_TENSOR = 5, // these three are for graphs; see graph.h
    HR_ARG_VARIABLE = 6,
    HR_ARG_TENSOR_RANGE = 7,
} hr_arg_kind;

// A number is converted to its parameter's type. One that does not fit, and a float given for an
// integer, is refused.
typedef struct hr_arg {
    hr_arg_kind kind;
    union {
        hr_span span;
        int64_t integer;
        uint64_t natural;
        double real;
        struct {
            uint32_t id;
            size_t offset, size;
        } node;
    } as;
} hr_arg;

// A part of a buffer, as an argument.
static inline hr_arg hr_arg_span(hr_span span) {
    hr_arg arg = {HR_ARG_BUFFER, {span}};
    return arg;
}

// A whole buffer, as an argument.
static inline hr_arg hr_arg_buffer(hr_buffer buffer) { return hr_arg_span(hr_whole(buffer)); }

// A whole number, for any parameter that can hold it.
static inline hr_arg hr_arg_int(int64_t value) {
    hr_arg arg = {HR_ARG_INT, {{{0}, 0, 0}}};
    arg.as.integer = value;
    return arg;
}

// The same, up to UINT64_MAX.
static inline hr_arg hr_arg_uint(uint64_t value) {
    hr_arg arg = {HR_ARG_UINT, {{{0}, 0, 0}}};
    arg.as.natural = value;
    return arg;
}

// For an f32 or f64 parameter.
static inline hr_arg hr_arg_float(double value) {
    hr_arg arg = {HR_ARG_FLOAT, {{{0}, 0, 0}}};
    arg.as.real = value;
    return arg;
}

// In C, spells the last two arguments of a launch: HR_ARGS(hr_arg_buffer(y), hr_arg_float(2)).
#define HR_ARGS(...) (const hr_arg[]){__VA_ARGS__}, sizeof((hr_arg[]){__VA_ARGS__}) / sizeof(hr_arg)

// ---- Tables of buffers ----

// Makes one argument of any number of buffers: a read-only buffer that holds their addresses, in
// the current pool of the stream's device. It keeps its members until it is released. Given for a
// table parameter, whole or in part, it stands for those members: work on them is ordered and
// checked as if each were an argument. A launch is refused if one has been resized since.
//
// It needs HR_CAN_TAKE_TABLES, and on OpenCL, SVM. The members are on that device.
HR_API hr_status hr_buffer_create_table(hr_stream *stream, const hr_span *members, size_t count,
                                        hr_buffer *out_table);

// ---- Launching ----

// Queues `kernel` over the items [0, items). With no items a kernel does not run, though a native
// call does. The arguments are checked against the signature and copied. A buffer that is smaller
// than its parameter's extent is refused. Blocks only while the stream's queue is full.
HR_API hr_status hr_launch(hr_stream *stream, hr_kernel *kernel, int64_t items, const hr_arg *args,
                           size_t arg_count);

typedef struct hr_grid {
    uint32_t groups[3]; // CUDA's grid, or OpenCL's work-groups
    uint32_t lanes[3];  // CUDA's block, or OpenCL's local size
    uint32_t shared_bytes;
} hr_grid;

// Queues a kernel written in the device's own language, with its own geometry. Needs
// HR_CAN_LAUNCH_GRID. A grid has no items, so the kernel's extents cannot count them.
HR_API hr_status hr_launch_grid(hr_stream *stream, hr_kernel *kernel, const hr_grid *grid,
                                const hr_arg *args, size_t arg_count);

HR_END_DECLS
#endif
