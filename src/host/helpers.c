// Fills in hr_backend_helpers.
#include "host/helpers.h"

#include "base/library.h"
#include "host/callback_thread.h"
#include "host/event_pool.h"
#include "host/module_cache.h"
#include "host/releaser.h"

const hr_backend_helpers hr_helpers = {
    .struct_size = sizeof hr_helpers,
    .library_open = hr_library_open,
    .library_bind = hr_library_bind,
    .callback_thread_create = hr_callback_thread_create,
    .callback_thread_destroy = hr_callback_thread_destroy,
    .callback_post = hr_callback_thread_post,
    .callback_posted = hr_callback_thread_posted,
    .callback_wait = hr_callback_thread_wait,
    .callback_backlog = hr_callback_thread_backlog,
    .callback_arrive = hr_callback_thread_arrive,
    .callback_await_arrival = hr_callback_thread_await_arrival,
    .event_pool_create = hr_event_pool_create,
    .event_pool_destroy = hr_event_pool_destroy,
    .event_pool_take = hr_event_pool_take,
    .event_pool_give = hr_event_pool_give,
    .releaser_create = hr_releaser_create,
    .releaser_destroy = hr_releaser_destroy,
    .releaser_release = hr_releaser_release,
    .releaser_flush = hr_releaser_flush,
    .releaser_poll = hr_releaser_poll,
    .module_compile = hr_module_cache_compile,
};
