// The built-in names of CUDA C++, or with __HIPCC_RTC__ of HIP C++, for a host compiler. It follows
// kernel_abi.h and precedes the program.
// __global__ and __launch_bounds__ outlive preprocessing, for build.c to find the kernels by.

#ifdef __HIPCC_RTC__
#define warpSize 64
#define __builtin_trap() (double_running->trap(), __builtin_unreachable())
typedef long long int64_t;
typedef unsigned long long uint64_t;
#else
#define __CUDACC__ 1
#define __CUDACC_RTC__ 1
#define warpSize 32
#define __trap() (double_running->trap(), __builtin_unreachable())
#endif

#define __device__
#define __host__
#define __constant__
#define __forceinline__ inline
#define __shared__ static thread_local // a host thread runs one block at a time

typedef unsigned long size_t;

// The alignment keeps gcc 12's leak checker from misreading this module's thread-local storage.
alignas(64) static thread_local const double_block *double_running;

#define threadIdx (double_running->thread_index)
#define blockIdx (double_running->block_index)
#define blockDim (double_running->block_size)
#define gridDim (double_running->grid_size)

#define __syncthreads() double_running->barrier(__COUNTER__)
#define __threadfence() __atomic_thread_fence(__ATOMIC_SEQ_CST)
#define __threadfence_system() __threadfence()
#define __nanosleep(nanoseconds) usleep((nanoseconds) / 1000)

namespace stand_in {

template <class To, class From> To bits(From from) {
    To to = 0;
    __builtin_memcpy(&to, &from, sizeof(To) < sizeof(From) ? sizeof(To) : sizeof(From));
    return to;
}

static unsigned lane() {
    return (threadIdx.x + blockDim.x * (threadIdx.y + blockDim.y * threadIdx.z)) % warpSize;
}

template <class T> T shuffle(unsigned long mask, T value, unsigned source) {
    if (source >= warpSize) source = lane();
    return bits<T>(double_running->shuffle(mask, bits<unsigned long>(value), source));
}

template <class T> constexpr unsigned is_pointer = 0;
template <class T> constexpr unsigned is_pointer<T *> = 1;
template <class T> constexpr unsigned is_pointer<T *const *> = 2;

template <class... Types> constexpr double_kernel lay_out() {
    static_assert(sizeof...(Types) <= DOUBLE_MAX_PARAMETERS, "too many for the double");
    double_kernel kernel = {};
    auto add = [&](unsigned size, unsigned alignment, unsigned pointer) {
        const unsigned offset = (kernel.size + alignment - 1) / alignment * alignment;
        kernel.parameters[kernel.count++] = {offset, size, pointer};
        kernel.size = offset + size;
    };
    (add(sizeof(Types), alignof(Types), is_pointer<Types>), ...);
    return kernel;
}

// Calls `function` with the `taken` arguments and then the rest, from `arguments`.
template <auto function, unsigned offset, class... Rest> struct caller {
    template <class... Taken> static void call(const char *, Taken... taken) { function(taken...); }
};
template <auto function, unsigned offset, class T, class... Rest>
struct caller<function, offset, T, Rest...> {
    template <class... Taken> static void call(const char *arguments, Taken... taken) {
        constexpr unsigned at = (offset + alignof(T) - 1) / alignof(T) * alignof(T);
        caller<function, at + sizeof(T), Rest...>::call(arguments, taken...,
                                                        *(const T *)(arguments + at));
    }
};

template <auto function, class... Types>
constexpr double_kernel describe(void (*)(Types...), unsigned max_threads = 1024, int = 0) {
    double_kernel kernel = lay_out<Types...>();
    kernel.max_threads = max_threads;
    kernel.run = [](const double_block *block, const char *arguments) {
        double_running = block;
        caller<function, 0, Types...>::call(arguments);
    };
    return kernel;
}

} // namespace stand_in

#ifdef __HIPCC_RTC__
template <class T> T __shfl_down(T value, unsigned by, unsigned width = warpSize) {
    const unsigned lane = stand_in::lane();
    return stand_in::shuffle(~0UL, value, lane % width + by < width ? lane + by : lane);
}
#else
template <class T> T __shfl_sync(unsigned mask, T value, unsigned from) {
    return stand_in::shuffle(mask, value, from % warpSize);
}
template <class T> T __shfl_up_sync(unsigned mask, T value, unsigned by) {
    return stand_in::shuffle(mask, value, stand_in::lane() - by);
}
template <class T> T __shfl_down_sync(unsigned mask, T value, unsigned by) {
    return stand_in::shuffle(mask, value, stand_in::lane() + by);
}
template <class T> T __shfl_xor_sync(unsigned mask, T value, unsigned with) {
    return stand_in::shuffle(mask, value, stand_in::lane() ^ with);
}
#endif

static float __int_as_float(int value) { return stand_in::bits<float>(value); }
static int __float_as_int(float value) { return stand_in::bits<int>(value); }

template <class T, class Value> T atomicAdd(T *address, Value value) {
    T before, after;
    __atomic_load(address, &before, __ATOMIC_RELAXED);
    do after = before + (T)value;
    while (!__atomic_compare_exchange(address, &before, &after, false, __ATOMIC_RELAXED,
                                      __ATOMIC_RELAXED));
    return before;
}

template <class T> T atomicCAS(T *address, T expected, T value) {
    __atomic_compare_exchange_n(address, &expected, value, false, __ATOMIC_RELAXED,
                                __ATOMIC_RELAXED);
    return expected;
}

template <class T> T min(T a, T b) { return a < b ? a : b; }
template <class T> T max(T a, T b) { return a > b ? a : b; }
template <class T> bool isnan(T x) { return __builtin_isnan(x); }
template <class T> bool isinf(T x) { return __builtin_isinf(x); }
template <class T> bool isfinite(T x) { return __builtin_isfinite(x); }
static float rsqrtf(float x) { return 1 / __builtin_sqrtf(x); }

// clang-format off
#define UNARY(name) float name##f(float); double name(double);
#define BINARY(name) float name##f(float, float); double name(double, double);
extern "C" {
UNARY(acos) UNARY(asin) UNARY(atan) UNARY(cbrt) UNARY(ceil) UNARY(cos) UNARY(cosh) UNARY(erf)
UNARY(erfc) UNARY(exp) UNARY(exp2) UNARY(expm1) UNARY(fabs) UNARY(floor) UNARY(log) UNARY(log10)
UNARY(log1p) UNARY(log2) UNARY(rint) UNARY(round) UNARY(sin) UNARY(sinh) UNARY(sqrt) UNARY(tan)
UNARY(tanh) UNARY(trunc)
BINARY(atan2) BINARY(copysign) BINARY(fmax) BINARY(fmin) BINARY(fmod) BINARY(hypot) BINARY(pow)
float fmaf(float, float, float);
int printf(const char *, ...);
int usleep(unsigned);
void *memcpy(void *, const void *, size_t);
void *memset(void *, int, size_t);
}
#undef UNARY
#undef BINARY
// clang-format on
