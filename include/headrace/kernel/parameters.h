// A kernel's parameters, its signature, and the checks of where a macro stands.
#ifdef HR_IN_KERNEL_H_ // only kernel.h includes it

// NOLINTBEGIN(bugprone-macro-parentheses): the arguments are types and names

#define HR_ENTRY_ *const HR_GLOBAL
#define HR_THIRD_(a, b, c, ...) c
#define HR_BUFFER_(kind, type, element, ...) \
    HR_THIRD_(__VA_ARGS__, HR_WITH_EXTENT_, HR_WITHOUT_EXTENT_, 0)(kind, type, element, __VA_ARGS__)
#define HR_WITHOUT_EXTENT_(kind, type, element, name) (BUFFER, kind, type, element, name, #name)
#define HR_WITH_EXTENT_(kind, type, element, name, extent) \
    (BUFFER, kind, type, element, name, #name "[" #extent "]")

// A kernel's body has a parameter by one of these names, so a macro in the wrong place fails to
// compile, and the compiler's message says where it belongs.
#define HR_IF_ITEMS_(value) ((void)hr_only_inside_HR_KERNEL, (value))
#define HR_IF_GROUPS_(value) ((void)hr_only_inside_HR_GROUP_KERNEL, (value))

// HR_EACH_(M, p...) calls M(index, class, kind, type, element, name, text) for each parameter.
// The index is among the arguments. The text is its name and any extent, quoted, or else the size
// of a shared array.
// clang-format off
#define HR_OPEN_(...) __VA_ARGS__
#define HR_CALL_(M, ...) M(__VA_ARGS__)
#define HR_TAKES_(class, ...) HR_TAKES_##class##_
#define HR_TAKES_BUFFER_ 1
#define HR_TAKES_NUMBER_ 1
#define HR_TAKES_SHARED_ 0
#define HR_EACH_1_(M, i, p) HR_CALL_(M, i, HR_OPEN_ p)
#define HR_EACH_2_(M, i, p, ...) HR_EACH_1_(M, i, p) HR_EACH_1_(M, i + HR_TAKES_ p, __VA_ARGS__)
#define HR_EACH_3_(M, i, p, ...) HR_EACH_1_(M, i, p) HR_EACH_2_(M, i + HR_TAKES_ p, __VA_ARGS__)
#define HR_EACH_4_(M, i, p, ...) HR_EACH_1_(M, i, p) HR_EACH_3_(M, i + HR_TAKES_ p, __VA_ARGS__)
#define HR_EACH_5_(M, i, p, ...) HR_EACH_1_(M, i, p) HR_EACH_4_(M, i + HR_TAKES_ p, __VA_ARGS__)
#define HR_EACH_6_(M, i, p, ...) HR_EACH_1_(M, i, p) HR_EACH_5_(M, i + HR_TAKES_ p, __VA_ARGS__)
#define HR_EACH_7_(M, i, p, ...) HR_EACH_1_(M, i, p) HR_EACH_6_(M, i + HR_TAKES_ p, __VA_ARGS__)
#define HR_EACH_8_(M, i, p, ...) HR_EACH_1_(M, i, p) HR_EACH_7_(M, i + HR_TAKES_ p, __VA_ARGS__)
#define HR_EACH_9_(M, i, p, ...) HR_EACH_1_(M, i, p) HR_EACH_8_(M, i + HR_TAKES_ p, __VA_ARGS__)
#define HR_EACH_10_(M, i, p, ...) HR_EACH_1_(M, i, p) HR_EACH_9_(M, i + HR_TAKES_ p, __VA_ARGS__)
#define HR_EACH_11_(M, i, p, ...) HR_EACH_1_(M, i, p) HR_EACH_10_(M, i + HR_TAKES_ p, __VA_ARGS__)
#define HR_EACH_12_(M, i, p, ...) HR_EACH_1_(M, i, p) HR_EACH_11_(M, i + HR_TAKES_ p, __VA_ARGS__)
#define HR_EACH_13_(M, i, p, ...) HR_EACH_1_(M, i, p) HR_EACH_12_(M, i + HR_TAKES_ p, __VA_ARGS__)
#define HR_EACH_14_(M, i, p, ...) HR_EACH_1_(M, i, p) HR_EACH_13_(M, i + HR_TAKES_ p, __VA_ARGS__)
#define HR_EACH_15_(M, i, p, ...) HR_EACH_1_(M, i, p) HR_EACH_14_(M, i + HR_TAKES_ p, __VA_ARGS__)
#define HR_EACH_16_(M, i, p, ...) HR_EACH_1_(M, i, p) HR_EACH_15_(M, i + HR_TAKES_ p, __VA_ARGS__)
#define HR_PICK_(a, b, c, d, e, f, g, h, i, j, k, l, m, n, o, p, count, ...) HR_EACH_##count##_
#define HR_EACH_(M, ...) \
    HR_PICK_(__VA_ARGS__, 16, 15, 14, 13, 12, 11, 10, 9, 8, 7, 6, 5, 4, 3, 2, 1, 0) \
    (M, 0, __VA_ARGS__)
// clang-format on

#define HR_DECLARE_(i, class, kind, type, element, name, text) , HR_TYPE_##class##_(type) name
#define HR_TYPE_BUFFER_(type) HR_GLOBAL type *
#define HR_TYPE_NUMBER_(type) type
#define HR_TYPE_SHARED_(type) HR_LOCAL type *

// HR_ARGUMENT_<class>_ keeps its text for a parameter that takes an argument.
#define HR_ARGUMENT_BUFFER_(...) __VA_ARGS__
#define HR_ARGUMENT_NUMBER_(...) __VA_ARGS__
#define HR_ARGUMENT_SHARED_(...)

// Shared arrays are declared in the entry function, which is the only place that OpenCL allows.
#define HR_RESERVE_(i, class, kind, type, element, name, text) \
    HR_RESERVE_##class##_(type, name, text)
#define HR_RESERVE_BUFFER_(type, name, count)
#define HR_RESERVE_NUMBER_(type, name, count)
#define HR_RESERVE_SHARED_(type, name, count) \
    enum { hr_size_of_##name = (count) + 0 * sizeof(hr_only_inside_HR_GROUP_KERNEL) }; \
    HR_SHARED_ type name[hr_size_of_##name];

// A signature reads "items:, inout float y[items], f32  a".
#define HR_DESCRIBE_(i, class, kind, type, element, name, text) \
    HR_ARGUMENT_##class##_(", " #kind " " #element " " text)
#define HR_SIGNATURE_(style, ...) style HR_EACH_(HR_DESCRIBE_, __VA_ARGS__)

// NOLINTEND(bugprone-macro-parentheses)
#endif
