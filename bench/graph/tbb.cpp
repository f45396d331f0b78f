// The lattice as a oneTBB flow graph, built once and run many times.
#include "bench.h"

#include <oneapi/tbb/flow_graph.h>
#include <oneapi/tbb/task_arena.h>

#include <deque>

namespace {

namespace flow = tbb::flow;

template <typename Policy> struct Peer {
    tbb::task_arena arena;
    flow::graph graph;
    std::deque<flow::continue_node<flow::continue_msg, Policy>> nodes;
    int width;

    Peer(lattice shape, int threads)
        : arena(threads ? threads : tbb::task_arena::automatic), width(shape.width) {
        arena.execute([&] { graph.reset(); }); // moves the graph into the arena
        for (int node = 0; node < shape.nodes; node++) {
            nodes.emplace_back(graph, [work = work_of(shape, node)](flow::continue_msg) noexcept {
                do_work(&work);
                return flow::continue_msg();
            });
        }
        connect_nodes(shape, connect, this);
    }

    static void connect(void *state, int earlier, int later) {
        auto &all = static_cast<Peer *>(state)->nodes;
        flow::make_edge(all[earlier], all[later]);
    }

    static void run(void *state) {
        auto *self = static_cast<Peer *>(state);
        self->arena.execute([self] {
            for (int i = 0; i < self->width; i++) self->nodes[i].try_put(flow::continue_msg());
            self->graph.wait_for_all();
        });
    }

    static contender make(const char *name, lattice shape, int threads) {
        auto destroy = [](void *state) { delete static_cast<Peer *>(state); };
        return {name, new Peer(shape, threads), run, nullptr, destroy, 0};
    }
};

} // namespace

contender tbb_contender(const char *name, lattice shape, int threads, bool is_lightweight) {
    return is_lightweight ? Peer<flow::lightweight>::make(name, shape, threads)
                          : Peer<flow::queueing>::make(name, shape, threads);
}
