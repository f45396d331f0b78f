// Makes a contender of a C++ object with a run() method.
#ifndef BENCH_PEER_H
#define BENCH_PEER_H

#include "work.h"

template <typename Peer, typename... Arguments>
void enter_new(race *into, const char *name, part role, Arguments... arguments) {
    auto run = [](void *state) { static_cast<Peer *>(state)->run(); };
    auto destroy = [](void *state) { delete static_cast<Peer *>(state); };
    enter(into, {name, role, new Peer(arguments...), run, destroy, nullptr, nullptr});
} // NOLINT(clang-analyzer-cplusplus.NewDeleteLeaks): run_race calls `destroy`

#endif
