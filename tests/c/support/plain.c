// Helpers that need no case around them, so that a program with a main of its own can link them.
#include "support.h"

#include <dirent.h>

hr_device *device_named(const char *name) {
    hr_device *device;
    assert_ok(hr_device_find(name, &device));
    return device;
}

hr_device *cpu(void) { return device_named("cpu"); }

void count_release(void *counter) { ++*(atomic_int *)counter; }

hr_status count_call(void *counter) {
    count_release(counter);
    return HR_OK;
}

void idle_kernel(const hr_value *arguments, hr_tile *tile) { (void)arguments, (void)tile; }
hr_status idle_native(const hr_native_call *call) { return (void)call, HR_OK; }
hr_status idle_call(void *unused) { return (void)unused, HR_OK; }

pthread_t start_thread(void *(*function)(void *), void *argument) {
    pthread_t thread;
    assert_int_equal(pthread_create(&thread, NULL, function, argument), 0);
    return thread;
}

void *join_thread(pthread_t thread) {
    void *result;
    assert_int_equal(pthread_join(thread, &result), 0);
    return result;
}

int entries_in(const char *folder) {
    DIR *listing = opendir(folder);
    if (!listing) fail_because("cannot list %s", folder);
    int count = 0;
    for (struct dirent *entry; (entry = readdir(listing));) count += entry->d_name[0] != '.';
    closedir(listing);
    return count;
}
