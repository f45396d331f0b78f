// A simulated device: its options, and the ways in which it goes wrong.
//
// One lock guards all its state, since waits and copies cross devices. It is never held while a
// command runs. Functions that fill the table have the contracts of backend.h and take the lock
// themselves; those marked "locked" need it held.
#ifndef SIM_DEVICE_H
#define SIM_DEVICE_H

#include <headrace/backend.h>

#include <pthread.h>

#define SIM_PAGE_SIZE ((uint64_t)2 << 20)
#define SIM_SECOND ((uint64_t)1000000000)
#define SIM_COUNT_OF(array) (sizeof(array) / sizeof *(array))

enum { SIM_MOST_DEVICES = 16, SIM_MESSAGE_SIZE = 320 };

// What can be made to fail. The commands up to native calls come first, as in hr_command_kind.
typedef enum sim_call {
    SIM_CALL_LIMIT = HR_COMMAND_NATIVE + 1,
    SIM_CALL_OPEN,
    SIM_CALL_QUEUE,
    SIM_CALL_FENCE,
    SIM_CALL_STAMP,
    SIM_CALL_MODULE,
    SIM_CALL_ALLOCATE,
    SIM_CALL_RESERVE,
    SIM_CALL_MAP,
    SIM_CALL_PIN,
    SIM_CALL_ANY,
    SIM_CALL_COUNT,
} sim_call;

typedef struct sim_fault {
    uint64_t countdown; // calls until it fires; 0 for none
    bool is_lasting;
} sim_fault;

// Copies within a device and between devices are of the last kind.
typedef enum sim_direction { SIM_FROM_HOST, SIM_TO_HOST, SIM_ON_DEVICES } sim_direction;

// Makes the copies of one direction one at a time, in the order in which they became ready. A copy
// takes `arrived` as its ticket, and has the engine once `ended` equals that.
typedef struct sim_copy_engine {
    uint64_t arrived, ended;
} sim_copy_engine;

// The handle of an open device. It is static, so its options outlast closing.
typedef struct sim_device {
    // Fixed once the environment has been read.
    uint64_t capabilities;
    uint64_t compute_units;
    uint64_t unit_group; // if not 0, a queue has one partition, of whole groups of so many units
    uint64_t padding;
    bool lacks_compiler;

    // Options.
    uint64_t capacity;
    uint64_t launch_cost;    // nanoseconds
    uint64_t copy_bandwidth; // bytes per second in each direction; 0 for no limit
    uint64_t queue_depth;
    bool is_address_only;
    bool reorders;
    uint64_t random_state;
    sim_fault faults[SIM_CALL_COUNT];
    uint64_t work_until_loss; // 0 for never

    sim_copy_engine engines[SIM_ON_DEVICES + 1];
    uint64_t bytes_taken;
    size_t objects;              // queues, regions, modules and markers not yet given back
    char loss[SIM_MESSAGE_SIZE]; // why the device is lost; empty while it is well
    bool is_loss_final;          // closing does not cure it
} sim_device;

extern const hr_core *sim_core;
extern pthread_mutex_t sim_lock;

static inline bool sim_is_lost(const sim_device *device) { return device->loss[0] != '\0'; }

static inline hr_status sim_no_host_memory(void) {
    (void)sim_core->fail(HR_ERROR_OUT_OF_MEMORY, "the simulator is out of host memory");
    return HR_ERROR_OUT_OF_MEMORY;
}

// ---- Options, locked ----

// Gives all SIM_MOST_DEVICES their defaults, and then what HEADRACE_SIM says.
hr_status sim_options_load(sim_device *devices, int *out_count);
hr_status sim_option_set(sim_device *device, const char *option, const char *value);

// ---- Faults, locked ----

const char *sim_call_name(sim_call call);

// Counts a call, and fails it if a fault is due.
hr_status sim_inject(sim_device *device, sim_call call);

// The same for a call that a lost device refuses.
hr_status sim_admit(sim_device *device, sim_call call);

// Loses the device until it is closed. The first cause stands.
void sim_lose(sim_device *device, const char *format, ...) __attribute__((format(printf, 2, 3)));

// Loses it for good, because `function` was called against its contract. Such functions may return
// nothing, so this is how the mistake is sure to be heard of.
void sim_misuse(sim_device *device, const char *function, const char *mistake);

#endif
