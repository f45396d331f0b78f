// Finds the loader's functions, and describes its errors.
#include "driver.h"

#include "base/library.h"

hr_cl_driver hr_cl;

#define SYMBOL(result, name, ...) {"cl" #name, &hr_cl.name},

hr_status hr_cl_load(const char *library_name) {
    static const hr_library_symbol required[] = {HR_CL_FUNCTIONS(SYMBOL)};
    static const hr_library_symbol svm[] = {HR_CL_SVM_FUNCTIONS(SYMBOL)};
    void *library;
    HR_TRY(hr_explain(hr_library_open(library_name, &library),
                      "there is no OpenCL loader; install one (Debian: ocl-icd-libopencl1) and "
                      "your device's driver"));
    const char *missing = hr_library_bind(library, required, HR_COUNT_OF(required));
    if (missing) {
        hr_library_close(library);
        return HR_ERROR(HR_ERROR_UNSUPPORTED, "%s lacks %s; a loader for OpenCL 1.2 is needed",
                        library_name, missing);
    }
    // It is never closed, since drivers' threads run until the process ends.
    hr_cl.has_svm = !hr_library_bind(library, svm, HR_COUNT_OF(svm));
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

// One query that fails does not show that the device has.
enum { QUERY_TRIES = 3 };

hr_status hr_cl_event_state(cl_event event, cl_int *out_state) {
    cl_int code = CL_SUCCESS;
    for (int tries = 0; tries < QUERY_TRIES; tries++) {
        code = hr_cl.GetEventInfo(event, CL_EVENT_COMMAND_EXECUTION_STATUS, HR_CL_INTO(*out_state));
        if (code == CL_SUCCESS) return HR_OK;
    }
    (void)hr_cl_fail("clGetEventInfo", code);
    return code == CL_OUT_OF_HOST_MEMORY ? HR_ERROR_OUT_OF_MEMORY : HR_ERROR_DEVICE_LOST;
}
