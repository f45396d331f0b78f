// Finds the loader's functions, and words its errors.
#include "driver.h"

#include "base/library.h"

hr_cl_driver hr_cl;

typedef struct symbol {
    const char *name;
    void *pointer;
} symbol;

#define SYMBOL(result, name, ...) {"cl" #name, &hr_cl.name},

// The name of the first that is missing, or NULL.
static const char *find_all(void *library, const symbol *symbols, size_t count) {
    for (size_t i = 0; i < count; i++) {
        if (!hr_library_find(library, symbols[i].name, symbols[i].pointer)) return symbols[i].name;
    }
    return NULL;
}

hr_status hr_cl_load(const char *library_name) {
    static const symbol required[] = {HR_CL_FUNCTIONS(SYMBOL)};
    static const symbol svm[] = {HR_CL_SVM_FUNCTIONS(SYMBOL)};
    void *library;
    HR_TRY(hr_explain(hr_library_open(library_name, &library),
                      "there is no OpenCL loader; install one (Debian: ocl-icd-libopencl1) and "
                      "your device's driver"));
    const char *missing = find_all(library, required, HR_COUNT_OF(required));
    if (missing) {
        hr_library_close(library);
        return HR_ERROR(HR_ERROR_UNSUPPORTED, "%s lacks %s; a loader for OpenCL 1.2 is needed",
                        library_name, missing);
    }
    // It is never closed, since drivers' threads run until the process ends.
    hr_cl.has_svm = !find_all(library, svm, HR_COUNT_OF(svm));
    return HR_OK;
}

hr_status hr_cl_fail(const char *function, cl_int code) {
    static const struct {
        const char *name;
        cl_int code;
        hr_status status;
    } errors[] = {
#define DESCRIBE(name, value, status) {"CL_" #name, value, HR_ERROR_##status},
        HR_CL_ERRORS(DESCRIBE)
#undef DESCRIBE
    };
    for (size_t i = 0; i < HR_COUNT_OF(errors); i++) {
        if (errors[i].code != code) continue;
        return hr_fail(errors[i].status, "%s gave %s (%d)", function, errors[i].name, code);
    }
    return hr_fail(HR_ERROR_SYSTEM, "%s gave error %d", function, code);
}
