// For back-end authors: what most stream drivers need, ready made. The table is hr_core's
// `helpers`, and the built-in back ends use the same code. Any thread may call, unless noted.
#ifndef HEADRACE_BACKEND_HELPERS_H
#define HEADRACE_BACKEND_HELPERS_H

#include <headrace/launch.h>

HR_BEGIN_DECLS

// A function of a driver's library, and where its address goes.
typedef struct hr_library_symbol {
    const char *name;
    void *pointer; // to a function pointer, which is NULL if the library lacks it
} hr_library_symbol;

// A thread that runs one queue's host functions, in order.
//
// Drivers' own callbacks cannot do that: they may not block, or are dropped after a failure. So a
// back end puts two things on the driver's queue for each function: a signal that the queue has
// reached it, and a wait that holds the queue until it has returned. This thread is the other side.
typedef struct hr_callback_thread hr_callback_thread;

// The start of a back end's own struct, which comes from malloc.
typedef struct hr_callback {
    struct hr_callback *next; // the thread's
    uint64_t position;        // for callback_backlog
} hr_callback;

// It must outlive its threads. `index` counts a thread's callbacks from 1.
typedef struct hr_callback_ops {
    const char *thread_name;
    const char *type; // for which hr_core's awaits_caller is true on the thread, or NULL
    bool spins;       // before it sleeps for the next callback

    // Waits until the queue has reached the callback, and runs it.
    void (*run)(hr_callback *callback, uint64_t index);

    // Optional. Lets the queue go on. The callback already counts as finished, so that whoever sees
    // later work end sees that too.
    void (*resume)(hr_callback *callback, uint64_t index);
} hr_callback_ops;

// Records of one size that are used again, each with a driver's event in it.
typedef struct hr_event_pool hr_event_pool;

// Gives memory back to a driver. That may wait for the device, which may be waiting for the host
// function that asks for it, and the core cannot be refused. So the release can be deferred to a
// thread for which nobody waits. The thread starts when it is first needed.
typedef struct hr_releaser hr_releaser;

// One release. All but `run` is the back end's own.
typedef struct hr_release {
    void (*run)(void *device, const struct hr_release *self);
    hr_address address;
    uint64_t size, count;
} hr_release;

// Compiles a module's source. The image comes from malloc.
typedef hr_status (*hr_compile_function)(const hr_module_desc *desc, void *user, void **out_image,
                                         size_t *out_size);

// The library may append functions.
typedef struct hr_backend_helpers {
    size_t struct_size;

    // As dlopen, but the thread keeps its floating-point modes. The library stays loaded.
    hr_status (*library_open)(const char *name, void **out_library);

    // Looks up every symbol, and returns the name of the first that is missing, or NULL.
    const char *(*library_bind)(void *library, const hr_library_symbol *symbols, size_t count);

    // Destroying waits for the callbacks that are left, and accepts NULL.
    hr_status (*callback_thread_create)(const hr_callback_ops *ops,
                                        hr_callback_thread **out_thread);
    void (*callback_thread_destroy)(hr_callback_thread *thread);

    // Takes over the callback, and frees it in the end. One thread at a time may post.
    void (*callback_post)(hr_callback_thread *thread, hr_callback *callback);

    // How many have been posted, and whether the first `count` finish in time. Both accept NULL.
    uint64_t (*callback_posted)(const hr_callback_thread *thread);
    bool (*callback_wait)(hr_callback_thread *thread, uint64_t count, uint64_t timeout);

    // How far `position` is past that of the oldest unfinished callback, or 0 if there is none. A
    // back end that counts its driver's calls can so report HR_ERROR_QUEUE_FULL before they block.
    uint64_t (*callback_backlog)(hr_callback_thread *thread, uint64_t position);

    // For a driver that signals by a callback of its own. That calls the first, once for each post
    // and possibly before it. With `holds` it returns when the function has, and so is the wait
    // too. `run` calls the second, which is false if the queue has not arrived in time.
    void (*callback_arrive)(hr_callback_thread *thread, bool holds);
    bool (*callback_await_arrival)(hr_callback_thread *thread, uint64_t index, uint64_t timeout);

    // A record is taken as it was given back, or else is new and all zeros, or is NULL if the host
    // has no memory. Destroying calls destroy(record) for each, which must all be back, and accepts
    // a NULL pool.
    hr_status (*event_pool_create)(size_t record_size, hr_event_pool **out_pool);
    void (*event_pool_destroy)(hr_event_pool *pool, void (*destroy)(void *record));
    void *(*event_pool_take)(hr_event_pool *pool);
    void (*event_pool_give)(hr_event_pool *pool, void *record);

    // `device` goes to each release, and to `poll`, which may be NULL. Destroying makes the
    // releases that are left, and accepts NULL.
    hr_status (*releaser_create)(void *device, void (*poll)(void *device),
                                 hr_releaser **out_releaser);
    void (*releaser_destroy)(hr_releaser *releaser);

    // Makes the release now, or with `defers` soon, as when hr_core's awaits_caller is true.
    // Releases keep their order.
    void (*releaser_release)(hr_releaser *releaser, hr_release what, bool defers);

    // Makes the deferred releases now. It comes before allocating, as the core counts them as free.
    void (*releaser_flush)(hr_releaser *releaser);

    // Has the thread soon call `poll`, at most once a millisecond: for what else the caller must
    // not ask of the driver. False if the thread cannot be started.
    bool (*releaser_poll)(hr_releaser *releaser);

    // Gives the image from the disk cache, or else from `compile`. `target` names all else that the
    // image depends on: the compiler, its version and the hardware. A module that may include a
    // file other than kernel.h is not cached. The caller frees the image.
    hr_status (*module_compile)(const hr_module_desc *desc, const char *target,
                                hr_compile_function compile, void *user, void **out_image,
                                size_t *out_size);
} hr_backend_helpers;

HR_END_DECLS
#endif
