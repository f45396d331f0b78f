# The simulated accelerator.
headrace_add_plugin(sim device.c memory.c queue.c sim.c)
