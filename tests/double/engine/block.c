// Runs a grid on one host thread, a block at a time. A block's threads are fibers that take turns
// at barriers and shuffles. A thread that ends without waiting leaves its fiber to the next one, so
// most kernels never switch. Sanitizers see none of this: it is built without them, as kernels are.
#include "engine.h"

#include <signal.h>
#include <sys/mman.h>
#include <ucontext.h>

// The size is one of two, so that dividing by it stays a shift.
#define WARP (1U << (vendor.warp_size == MAX_WARP ? 6 : 5))
#define STACK_SIZE ((size_t)(128 * 1024 + 320)) // the odd end spreads stacks over the cache

typedef struct fiber {
    void *stack_pointer;
    struct fiber *next, *previous; // the ring of threads that have started and not ended
    double_index index;
    unsigned thread, source_lane;
    unsigned long offered, received; // in a shuffle
} fiber;

typedef struct block {
    double_block visible;
    const operation *work;
    unsigned threads, started, ended, fibers_used;
    unsigned idle_turns; // taken since a thread last got anywhere
    unsigned at_barrier, barriers_passed;
    int barrier_site;
    struct warp {
        unsigned long alive, shuffling; // masks of lanes
        fiber *lanes[MAX_WARP];
    } warps[MAX_THREADS / (MAX_WARP / 2)];
    outcome outcome;
    void *host_stack_pointer;
    fiber *running, fibers[MAX_THREADS];
    char stacks[];
} block;

#define BLOCK_BYTES (sizeof(block) + MAX_THREADS * STACK_SIZE)
static _Thread_local block *self;

// Saves the registers that a callee must keep, stores the stack pointer, and resumes another.
#define SAVED_REGISTERS 6
void switch_stacks(void **from, void *to);
__asm__(".text\n.hidden switch_stacks\n.globl switch_stacks\nswitch_stacks:\n"
        "push %rbp; push %rbx; push %r12; push %r13; push %r14; push %r15\n"
        "mov %rsp, (%rdi); mov %rsi, %rsp\n"
        "pop %r15; pop %r14; pop %r13; pop %r12; pop %rbx; pop %rbp; ret");

static void resume(void **from, fiber *to) {
    self->running = to;
    self->visible.thread_index = to->index;
    switch_stacks(from, to->stack_pointer);
}

static _Noreturn void end_block(CUresult result, const char *misuse) {
    void *abandoned;
    self->outcome = (outcome){result, misuse};
    self->running = NULL;
    switch_stacks(&abandoned, self->host_stack_pointer);
    __builtin_unreachable();
}

static _Noreturn void run_threads(void) {
    fiber *me = self->running;
    const operation *work = self->work;
    const double_index size = work->block;
    while (self->started < self->threads) {
        const unsigned thread = me->thread = self->started++;
        me->index = size.x == self->threads
                        ? (double_index){thread, 0, 0}
                        : (double_index){thread % size.x, thread / size.x % size.y,
                                         thread / size.x / size.y};
        self->visible.thread_index = me->index;
        self->warps[thread / WARP].lanes[thread % WARP] = me;
        work->kernel->run(&self->visible, work->data + work->data_size / 2);
        self->warps[thread / WARP].alive &= ~(1UL << thread % WARP);
        self->ended++;
        self->idle_turns = 0;
    }
    if (me->next == me) end_block(CUDA_SUCCESS, NULL);
    me->next->previous = me->previous;
    me->previous->next = me->next;
    resume(&me->stack_pointer, me->next);
    __builtin_unreachable();
}

// Its stack looks as if run_threads had been called, and had switched away at once.
static fiber *new_fiber(fiber *after) {
    fiber *made = &self->fibers[self->fibers_used++];
    void **top =
        (void **)((uintptr_t)(self->stacks + self->fibers_used * STACK_SIZE) & ~(uintptr_t)15);
    top[-1] = NULL;
    top[-2] = (void *)run_threads;
    made->stack_pointer = top - 2 - SAVED_REGISTERS;
    made->previous = after ? after : made;
    made->next = after ? after->next : made;
    made->previous->next = made->next->previous = made;
    return made;
}

static void yield(void) {
    fiber *me = self->running;
    if (self->started < self->threads) {
        new_fiber(me);
    } else if (self->idle_turns++ > self->threads) {
        end_block(CUDA_ERROR_LAUNCH_TIMEOUT, "threads of a block wait for each other for ever");
    }
    if (me->next != me) resume(&me->stack_pointer, me->next);
}

// ---- What kernels call ----

static void barrier(int site) {
    if (self->at_barrier++ && site != self->barrier_site)
        end_block(CUDA_ERROR_LAUNCH_TIMEOUT, "threads of a block are at different barriers");
    self->barrier_site = site;
    for (const unsigned passed = self->barriers_passed; passed == self->barriers_passed;) {
        if (self->at_barrier + self->ended < self->threads) {
            yield();
        } else {
            self->at_barrier = 0;
            self->barriers_passed++;
        }
    }
    self->idle_turns = 0;
}

static unsigned long shuffle(unsigned long mask, unsigned long value, unsigned source_lane) {
    fiber *me = self->running;
    struct warp *warp = &self->warps[me->thread / WARP];
    const unsigned long bit = 1UL << me->thread % WARP;
    if (!(mask & bit))
        end_block(CUDA_ERROR_ILLEGAL_INSTRUCTION, "a shuffle's mask omits its caller");
    me->offered = value;
    me->source_lane = source_lane;
    warp->shuffling |= bit;
    while ((warp->shuffling & bit) && (mask & warp->alive & ~warp->shuffling)) yield();
    if (warp->shuffling & bit) { // the last to come makes the exchange
        const unsigned long present = mask & warp->alive;
        for (unsigned long rest = present; rest; rest &= rest - 1) {
            fiber *lane = warp->lanes[__builtin_ctzl(rest)];
            lane->received =
                present >> lane->source_lane & 1 ? warp->lanes[lane->source_lane]->offered : ~0UL;
        }
        warp->shuffling &= ~present;
    }
    self->idle_turns = 0;
    return me->received;
}

static void trap(void) { end_block(CUDA_ERROR_LAUNCH_FAILED, NULL); }

// ---- Grids ----

static void run_block(double_index index) {
    self->visible.block_index = index;
    self->started = self->ended = self->fibers_used = self->idle_turns = self->at_barrier = 0;
    for (unsigned first = 0; first < self->threads; first += WARP) {
        const unsigned lanes = self->threads - first;
        self->warps[first / WARP].alive = ~0UL >> (MAX_WARP - (lanes < WARP ? lanes : WARP));
        self->warps[first / WARP].shuffling = 0;
    }
    resume(&self->host_stack_pointer, new_fiber(NULL));
}

// Last block first, since CUDA promises no order.
outcome run_grid(const operation *work) {
    if (!self) {
        self = mmap(NULL, BLOCK_BYTES, PROT_READ | PROT_WRITE,
                    MAP_PRIVATE | MAP_ANONYMOUS | MAP_NORESERVE, -1, 0);
        if (self == MAP_FAILED) abort();
        madvise(self, BLOCK_BYTES, MADV_NOHUGEPAGE);
    }
    self->visible = (double_block){.block_size = work->block,
                                   .grid_size = work->grid,
                                   .barrier = barrier,
                                   .shuffle = shuffle,
                                   .trap = trap};
    self->work = work;
    self->outcome = (outcome){0};
    self->threads = work->block.x * work->block.y * work->block.z;
    for (unsigned z = work->grid.z; z--;)
        for (unsigned y = work->grid.y; y--;)
            for (unsigned x = work->grid.x; x--;) {
                run_block((double_index){x, y, z});
                if (self->outcome.result) return self->outcome;
            }
    return self->outcome;
}

void release_fibers(void) {
    if (self) munmap(self, BLOCK_BYTES);
}

// ---- Faults ----

static struct sigaction earlier_handler;

static void end_faulted_block(void) { end_block(CUDA_ERROR_ILLEGAL_ADDRESS, NULL); }

// A kernel resumes in end_faulted_block. Anyone else faults again, into the earlier handler.
static void on_fault(int signal, siginfo_t *info, void *state) {
    if (!self || !self->running) {
        sigaction(signal, &earlier_handler, NULL);
        if (info->si_code <= 0) raise(signal); // it was sent, and would not come again
        return;
    }
    greg_t *registers = ((ucontext_t *)state)->uc_mcontext.gregs;
    registers[REG_RSP] = (registers[REG_RSP] & ~15) - 8;
    registers[REG_RIP] = (greg_t)end_faulted_block;
}

void catch_faults(void) {
    const struct sigaction handler = {.sa_sigaction = on_fault,
                                      .sa_flags = SA_SIGINFO | SA_ONSTACK};
    sigaction(SIGSEGV, &handler, &earlier_handler);
}
