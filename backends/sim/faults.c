// The ways in which a device goes wrong: by request, by bad work, and by misuse.
#include "sim.h"

#include <stdarg.h>
#include <stdio.h>

static const struct {
    const char *name;
    hr_status failure;
} calls[SIM_CALL_COUNT] = {
    [HR_COMMAND_LAUNCH] = {"launch", HR_ERROR_SYSTEM},
    [HR_COMMAND_COPY] = {"copy", HR_ERROR_SYSTEM},
    [HR_COMMAND_FILL] = {"fill", HR_ERROR_SYSTEM},
    [HR_COMMAND_CALL] = {"call", HR_ERROR_SYSTEM},
    [HR_COMMAND_WAIT] = {"wait", HR_ERROR_SYSTEM},
    [HR_COMMAND_NATIVE] = {"native", HR_ERROR_SYSTEM},
    [SIM_CALL_LIMIT] = {"limit", HR_ERROR_SYSTEM},
    [SIM_CALL_OPEN] = {"open", HR_ERROR_SYSTEM},
    [SIM_CALL_QUEUE] = {"queue", HR_ERROR_SYSTEM},
    [SIM_CALL_FENCE] = {"fence", HR_ERROR_SYSTEM},
    [SIM_CALL_STAMP] = {"stamp", HR_ERROR_SYSTEM},
    [SIM_CALL_MODULE] = {"module", HR_ERROR_SYSTEM},
    [SIM_CALL_ALLOCATE] = {"allocate", HR_ERROR_OUT_OF_MEMORY},
    [SIM_CALL_RESERVE] = {"reserve", HR_ERROR_OUT_OF_MEMORY},
    [SIM_CALL_MAP] = {"map", HR_ERROR_OUT_OF_MEMORY},
    [SIM_CALL_PIN] = {"pin", HR_ERROR_OUT_OF_MEMORY},
    [SIM_CALL_ANY] = {"any", HR_OK},
};

const char *sim_call_name(sim_call call) { return calls[call].name; }

static bool fires(sim_fault *fault) {
    if (fault->countdown == 1 && fault->is_lasting) return true;
    return fault->countdown > 0 && --fault->countdown == 0;
}

hr_status sim_inject(sim_device *device, sim_call call) {
    bool own_fires = fires(&device->faults[call]);
    bool any_fires = fires(&device->faults[SIM_CALL_ANY]);
    if (!own_fires && !any_fires) return HR_OK;
    return sim_core->fail(calls[call].failure, "injected fault in '%s'", calls[call].name);
}

hr_status sim_admit(sim_device *device, sim_call call) {
    if (sim_is_lost(device)) return sim_core->fail(HR_ERROR_DEVICE_LOST, "%s", device->loss);
    return sim_inject(device, call);
}

void sim_lose(sim_device *device, const char *format, ...) {
    if (sim_is_lost(device)) return;
    va_list arguments;
    va_start(arguments, format);
    vsnprintf(device->loss, sizeof device->loss, format, arguments);
    va_end(arguments);
}

void sim_misuse(sim_device *device, const char *function, const char *mistake) {
    if (device->is_loss_final) return;
    snprintf(device->loss, sizeof device->loss, "%s was misused: %s", function, mistake);
    device->is_loss_final = true;
}
