// What gpu.h and opencl.h have in common: one item at a time, and HR_FAIL.
#ifdef HR_IN_KERNEL_H_ // only kernel.h includes it

// NOLINTBEGIN(bugprone-macro-parentheses): the arguments are types and names

#define HR_FOR_ONE_(i, item) for (int64_t i = item, hr_due_ = 1; hr_due_; hr_due_ = 0, (void)i)

// The host has to look at the record only if a launch can fail. So Headrace ends a module's source
// with HR_END_, which defines a symbol that tells whether the compiler has met an HR_FAIL.
#define HR_FAIL(literal) \
    do { \
        (void)HR_NOTE_FAIL_; \
        *hr_cause_ = "" literal; \
        return; \
    } while (0)

HR_FUNCTION void hr_copy_text_(HR_GLOBAL char *to, int room, HR_LITERAL_ from) {
    int k = 0;
    for (; k < room - 1 && from[k]; k++) to[k] = from[k];
    to[k] = 0;
}

// The flag is read first, since millions of threads may fail, and atomics on it take turns.
HR_FUNCTION void hr_record_failure_(HR_GLOBAL struct hr_failure_record_ *record, uint64_t launch,
                                    HR_LITERAL_ name, HR_LITERAL_ cause) {
    volatile HR_GLOBAL struct hr_failure_record_ *shared = record;
    if (shared->is_taken || !HR_TAKE_(&record->is_taken)) return;
    hr_copy_text_(record->kernel_name, sizeof record->kernel_name, name);
    hr_copy_text_(record->cause, sizeof record->cause, cause);
    HR_PUBLISH_();
    shared->launch = launch ? launch : shared->running;
}

// NOLINTEND(bugprone-macro-parentheses)
#endif
