// The lattice as a Taskflow graph, built once and run many times.
#include "bench.h"

#include <taskflow/taskflow.hpp>

namespace {

struct Peer {
    tf::Executor executor;
    tf::Taskflow flow;
    std::vector<tf::Task> tasks;

    explicit Peer(size_t workers) : executor(workers) {}
};

} // namespace

contender taskflow_contender(const char *name, lattice shape, int threads) {
    auto *peer = new Peer(threads ? threads : std::thread::hardware_concurrency());
    for (int node = 0; node < shape.nodes; node++) {
        peer->tasks.push_back(
            peer->flow.emplace([work = work_of(shape, node)] { do_work(&work); }));
    }
    auto connect = [](void *state, int earlier, int later) {
        auto &tasks = static_cast<Peer *>(state)->tasks;
        tasks[earlier].precede(tasks[later]);
    };
    connect_nodes(shape, connect, peer);
    auto run = [](void *state) {
        auto *self = static_cast<Peer *>(state);
        self->executor.run(self->flow).wait();
    };
    return {name, peer, run, nullptr, [](void *state) { delete static_cast<Peer *>(state); }, 0};
}
