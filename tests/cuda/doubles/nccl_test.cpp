// Shows that each rule of the NCCL double bites.
#include "doubles/scenes.hpp"

namespace lockstep::test {

TEST_CASE("each collective moves the right elements") {
  passes([] {
    const std::vector<Rank> ranks = new_ranks(2);
    const auto outcome = [&](const std::function<ncclResult_t(const Rank&, std::size_t)>& call) {
      for (std::size_t i = 0; i < 2; ++i) {
        const Floats input = i == 0 ? Floats{1, 2, 3, 4} : Floats{10, 20, 30, 40};
        OK(cudaMemcpyAsync(ranks[i].data, input.data(), 16, cudaMemcpyDefault, ranks[i].stream));
        ranks[i].launched(call(ranks[i], i));
      }
      return std::array{download(ranks[0].data, 4, ranks[0].stream), download(ranks[1].data, 4, ranks[1].stream)};
    };
    EXPECT(outcome([](const Rank& r, std::size_t) { return r.begin_sum(3); }) ==
           std::array{Floats{11, 22, 33, 4}, Floats{11, 22, 33, 40}});
    EXPECT(outcome([](const Rank& r, std::size_t) {
             return ncclReduce(r.data, r.data, 4, ncclFloat, ncclProd, 1, r.comm, r.stream);
           }) == std::array{Floats{1, 2, 3, 4}, Floats{10, 40, 90, 160}});
    EXPECT(outcome([](const Rank& r, std::size_t) {
             return ncclBroadcast(r.data, r.data, 2, ncclFloat, 1, r.comm, r.stream);
           }) == std::array{Floats{10, 20, 3, 4}, Floats{10, 20, 30, 40}});
    EXPECT(outcome([](const Rank& r, std::size_t i) {
             return ncclReduceScatter(r.data, r.data + 2 * i, 2, ncclFloat, ncclSum, r.comm, r.stream);
           }) == std::array{Floats{11, 22, 3, 4}, Floats{10, 20, 33, 44}});
    EXPECT(outcome([](const Rank& r, std::size_t i) {
             return ncclAllGather(r.data + 2 * i, r.data, 2, ncclFloat, r.comm, r.stream);
           }) == std::array{Floats{1, 2, 30, 40}, Floats{1, 2, 30, 40}});
  });
}

TEST_CASE("reductions have NCCL's arithmetic") {
  passes([] {
    const auto bfloats = [](ncclRedOp_t op, float a, float b, float c) {
      return static_cast<float>(reduced<__nv_bfloat16>(ncclBfloat16, op, {a, b, c}));
    };
    EXPECT(bfloats(ncclSum, 1, 256, 1) == 256);      // 258 if rounded once
    EXPECT(bfloats(ncclAvg, 5, 0, 0) == 1.671875F);  // 1.6640625 if divided
    EXPECT(static_cast<float>(reduced<__half>(ncclHalf, ncclSum, {1.F, 2048.F, 1.F})) == 2048);
    EXPECT(reduced<float>(ncclFloat, ncclSum, {1, 1e30F, -1e30F}) == 1);  // 0 in rank order
    EXPECT(reduced<double>(ncclDouble, ncclMax, {std::numeric_limits<double>::quiet_NaN(), 2}) == 2);
    EXPECT(reduced<std::int32_t>(ncclInt32, ncclAvg, {-3, -4, -1}) == -2);
    EXPECT(reduced<std::int8_t>(ncclInt8, ncclSum, {100, 100}) == -56);
    EXPECT(reduced<std::int64_t>(ncclInt64, ncclMin, {-1, 1}) == -1);
    EXPECT(reduced<std::uint64_t>(ncclUint64, ncclMin, {~std::uint64_t{0}, 1}) == 1);
  });
}

TEST_CASE("a non-blocking launch reaches its stream late, and an early call ruins the communicator") {
  passes([] {
    const std::vector<Rank> ranks = new_ranks(2);
    ranks[1].sum();
    OK(ranks[0].begin_sum(0));
    EXPECT(ranks[0].begin_sum() == ncclInProgress && state_of(ranks[0].comm) == ncclInProgress);
    EXPECT(first(ranks[0].data, ranks[0].stream) == 1);
    OK(settle(ranks[0].comm));
    EXPECT(first(ranks[0].data, ranks[0].stream) == 3);

    EXPECT(ranks[0].begin_sum() == ncclInProgress);
    EXPECT(ranks[0].begin_sum() == ncclInvalidArgument && settle(ranks[0].comm) == ncclInvalidArgument);
    EXPECT(ncclCommDestroy(ranks[0].comm) == ncclInvalidArgument && counters().live_communicators == 2);
    OK(ncclGroupEnd());  // the one that the destroy left open
    EXPECT(ncclGroupEnd() == ncclInvalidUsage);
  });
}

TEST_CASE("a group launches once, at its outermost end") {
  passes([] {
    const std::vector<Rank> ranks = new_ranks(2);
    for (const Rank& rank : ranks) {
      OK(ncclGroupStart());
      OK(ncclGroupStart());
      OK(rank.begin_sum(4));
      OK(ncclGroupEnd());
      OK(ncclAllReduce(rank.data + 4, rank.data + 4, 1, ncclFloat, ncclMax, rank.comm, rank.stream));
      rank.launched(ncclGroupEnd());
    }
    EXPECT(download(ranks[0].data, 6, ranks[0].stream) == Floats{3, 3, 3, 3, 2, 1});
    EXPECT(counters().collectives == 4 && counters().nccl_launches == 2);
    for (const Rank& rank : ranks) {
      rank.launched(ncclCommFinalize(rank.comm));
      OK(ncclCommDestroy(rank.comm));
    }
    EXPECT(counters().clean_destroys == 2 && counters().live_communicators == 0);
  });
}

TEST_CASE("a first message waits for all of its peer's connections, and a later small one for nobody") {
  const auto send = [](const Rank& r, int to) { return ncclSend(r.data, 2, ncclFloat, to, r.comm, r.stream); };
  const auto receive = [](const Rank& r, int from, std::size_t count = 2) {
    return ncclRecv(r.data + 4, count, ncclFloat, from, r.comm, r.stream);
  };
  const auto connected = [&] {
    std::vector<Rank> ranks = new_ranks(2);
    EXPECT(send(ranks[0], 1) == ncclInProgress && receive(ranks[1], 0) == ncclInProgress);
    eventually([&] { return std::ranges::count(ranks, ncclSuccess, [](auto& r) { return state_of(r.comm); }) == 2; });
    EXPECT(download(ranks[1].data, 8, ranks[1].stream) == Floats{2, 2, 2, 2, 1, 1, 2, 2});
    return ranks;
  };
  passes([&] {
    const std::vector<Rank> ranks = connected();
    ranks[0].launched(send(ranks[0], 1));
    OK(cudaStreamSynchronize(ranks[0].stream));
    ranks[0].launched(send(ranks[0], 1));
    NEVER(ranks[0].is_idle());
  });
  passes([&] {
    const std::vector<Rank> ranks = new_ranks(2);
    EXPECT(send(ranks[0], 1) == ncclInProgress);
    OK(ncclGroupStart());
    OK(receive(ranks[1], 0));
    OK(send(ranks[1], 0));
    EXPECT(ncclGroupEnd() == ncclInProgress);
    NEVER(state_of(ranks[1].comm) != ncclInProgress || state_of(ranks[0].comm) != ncclInProgress);
  });
  breaks("mismatched messages", [&] {
    const std::vector<Rank> ranks = connected();
    ranks[0].launched(send(ranks[0], 1));
    ranks[1].launched(receive(ranks[1], 0, 3));
    OK(cudaStreamSynchronize(ranks[1].stream));
  });
}

TEST_CASE("two communicators on one GPU need one order") {
  breaks("two communicators", [] {
    const std::vector<Rank> first = new_ranks(2);
    const std::vector<Rank> second = new_ranks(2);
    first[0].sum();
    second[0].sum();
    OK(cudaDeviceSynchronize());
  });
}

TEST_CASE("init checks its config and id, and NCCL_COMM_BLOCKING overrides the config") {
  passes({"NCCL_COMM_BLOCKING=1"}, [] {
    const ncclUniqueId id = new_id();
    ncclComm_t comm = nullptr;
    ncclConfig_t config{};
    EXPECT(ncclCommInitRankConfig(&comm, 1, id, 0, &config) == ncclInvalidArgument);
    config = NCCL_CONFIG_INITIALIZER;
    config.blocking = 0;
    OK(ncclCommInitRankConfig(&comm, 1, id, 0, &config));
    EXPECT(ncclCommInitRankConfig(&comm, 1, id, 0, &config) == ncclSystemError);
  });
  breaks("unique id", [] {
    ncclUniqueId id{};
    std::memcpy(id.internal, new_id().internal, sizeof id / 2);
    const Rank rank{id, 0, 1, 0};
  });
}

TEST_CASE("misuse that NCCL would not report ends the process") {
  breaks("after ncclCommAbort", [] {
    const Rank rank = new_ranks(1)[0];
    OK(ncclCommAbort(rank.comm));
    state_of(rank.comm);
  });
  breaks("two threads", [] {
    const Rank rank{new_id(), 0, 2, 0};
    std::thread{[&] { settle(rank.comm); }}.detach();
    settle(rank.comm);
  });
  breaks("mismatched collectives", [] {
    const std::vector<Rank> ranks = new_ranks(2);
    ranks[0].sum(4);
    ranks[1].sum(5);
    cudaStreamSynchronize(ranks[0].stream);
  });
  const auto sum_into = [](const std::function<float*(const std::vector<Rank>&)>& output) {
    return [=] {
      const std::vector<Rank> ranks = new_ranks(2);
      ncclAllReduce(ranks[0].data, output(ranks), 4, ncclFloat, ncclSum, ranks[0].comm, ranks[0].stream);
    };
  };
  Floats pageable(4);
  breaks("not in place", sum_into([](const std::vector<Rank>& ranks) { return ranks[0].data + 1; }));
  breaks("too small", sum_into([](const std::vector<Rank>& ranks) { return ranks[0].data + 5; }));
  breaks("another device", sum_into([](const std::vector<Rank>& ranks) { return ranks[1].data; }));
  breaks("host memory", sum_into([&](const std::vector<Rank>&) { return pageable.data(); }));
  breaks("one group", [] {
    const Rank rank = new_ranks(1)[0];
    OK(ncclGroupStart());
    OK(rank.begin_sum());
    OK(rank.begin_sum());
  });
}

TEST_CASE("allocating, freeing or loading a kernel between two local launches deadlocks until an abort") {
  const std::array<void (*)(float*), 3> calls{[](float* data) { OK(cudaMalloc(&data, 4)); },
                                              [](float* data) { OK(cudaFree(data)); },
                                              [](float* data) { OK(launch(Copy<float>{data, data})); }};
  for (const auto call : calls) {
    passes([=] {
      const std::vector<Rank> ranks = new_ranks(2);
      std::atomic<bool> is_stalled{false};
      OK(doubles::enqueue(ranks[0].stream, [&] { is_stalled = true; }));  // only the stalled call will ask for this
      OK(cudaSetDevice(2));
      float* const unrelated = upload({1.F});
      ranks[0].sum();
      std::atomic<bool> returned{false};
      std::thread user{[&] {
        OK(cudaSetDevice(2));
        call(unrelated);
        returned = true;
      }};
      eventually([&] { return is_stalled.load(); });
      EXPECT(ranks[1].begin_sum() == ncclInProgress);
      NEVER(state_of(ranks[1].comm) != ncclInProgress || returned);
      OK(ncclCommAbort(ranks[0].comm));
      user.join();
    });
  }
}

TEST_CASE("the knobs make NCCL hang") {
  passes({"CUDA_DOUBLE_INIT_HANGS=1"}, [] {
    const Rank rank{new_id(), 0, 1, 0};
    NEVER(state_of(rank.comm) != ncclInProgress);
    OK(ncclCommAbort(rank.comm));
  });
  passes({"CUDA_DOUBLE_MISMATCH_HANGS=1"}, [] {
    const std::vector<Rank> ranks = new_ranks(2);
    ranks[0].sum(4);
    ranks[1].sum(5);
    NEVER(ranks[0].is_idle() || ranks[1].is_idle());
  });
  passes({"CUDA_DOUBLE_BLOCKED_FROM=2", "CUDA_DOUBLE_ABORT_HANGS=1", "CUDA_DOUBLE_DESTROY_HANGS=1"}, [] {
    static std::atomic<bool> returned{false};
    const Rank blocked = new_ranks(1)[0];
    const Rank idle = new_ranks(1)[0];
    blocked.sum();
    OK(cudaStreamSynchronize(blocked.stream));
    blocked.sum();
    std::thread{[=] { returned = ncclCommAbort(blocked.comm) == ncclSuccess; }}.detach();
    std::thread{[=] { returned = ncclCommDestroy(idle.comm) == ncclSuccess; }}.detach();
    eventually([] { return counters().aborts == 1; });
    NEVER(returned || blocked.is_idle());
  });
}

TEST_CASE("ranks in two processes need different GPUs or hosts, and one version") {
  const auto outcome = [](const Settings& settings) {
    const auto part = [](const Rank& rank) {
      const ncclResult_t state = settle(rank.comm);
      Process::say(ncclGetErrorString(state));
      if (state != ncclSuccess) return;
      for (int round = 0; round < 10; ++round) rank.sum();
      EXPECT(first(rank.data, rank.stream) == 3 * 512);
    };
    Pair pair{{}, part, settings, part};
    const std::string said = pair.zero.finish();
    CHECK(pair.one.finish() == said);
    return said;
  };
  CHECK(outcome({}) == "invalid usage\n");
  CHECK(outcome({"NCCL_HOSTID=other"}) == "no error\n");
  CHECK(outcome({"CUDA_DOUBLE_MACHINE=other"}) == "no error\n");
  CHECK(outcome({"CUDA_VISIBLE_DEVICES=1"}) == "no error\n");
  CHECK(outcome({"CUDA_VISIBLE_DEVICES=1", "CUDA_DOUBLE_NCCL_VERSION=22703"}) == "invalid usage\n");
}

TEST_CASE("a rank that waits in a collective sets off the part of another process") {
  const auto asks = [](const Rank& rank) {
    OK(settle(rank.comm));
    rank.sum();
    EXPECT(first(rank.data, rank.stream) == 3);
  };
  const auto never_asks = [](const Rank& rank) {
    OK(settle(rank.comm));
    rank.sum();
    wait_for_ever();
  };
  CHECK(Pair{{}, asks, {"NCCL_HOSTID=other"}, never_asks}.zero.finish() == "");
}

TEST_CASE("a dead rank hangs the others, or gives a remote error; an abort leaves garbage") {
  for (const bool is_reported : {false, true}) {
    const auto survives = [=](const Rank& rank) {
      OK(settle(rank.comm));
      EXPECT(rank.begin_sum() == ncclInProgress);
      eventually([&] { return state_of(rank.comm) == (is_reported ? ncclRemoteError : ncclSuccess); });
      NEVER(rank.is_idle() || (state_of(rank.comm) == ncclRemoteError) != is_reported);
      OK(ncclCommAbort(rank.comm));
      EXPECT(is_garbage(first(rank.data, rank.stream)));
    };
    const auto dies = [](const Rank& rank) {
      OK(settle(rank.comm));
      std::raise(SIGKILL);
    };
    Pair pair{{is_reported ? "CUDA_DOUBLE_REMOTE_ERROR=1" : "CUDA_DOUBLE_REMOTE_ERROR=0"},
              survives,
              {"NCCL_HOSTID=other"},
              dies};
    CHECK(pair.zero.finish() == "");
  }
}

TEST_CASE("an abort ends the collective of another rank on its host, with garbage and no error") {
  passes({}, [] {
    const std::vector<Rank> ranks = new_ranks(3);
    ranks[0].sum();
    ranks[1].sum();
    NEVER(ranks[1].is_idle());
    OK(ncclCommAbort(ranks[0].comm));
    eventually([&] { return ranks[0].is_idle() && ranks[1].is_idle(); });
    EXPECT(is_garbage(first(ranks[1].data, ranks[1].stream)));
    OK(state_of(ranks[1].comm));
  });
}

TEST_CASE("an abort waits for the work ahead of its collectives, and for the end of their graphs") {
  passes([] {
    static std::atomic<bool> is_open{false};
    const Rank rank = new_ranks(1)[0];
    cudaGraph_t graph = nullptr;
    OK(cudaStreamBeginCapture(rank.stream, cudaStreamCaptureModeThreadLocal));
    rank.sum();
    OK(cudaStreamEndCapture(rank.stream, &graph));
    const Rank held = new_ranks(1)[0];
    OK(cudaLaunchHostFunc(held.stream, [](void*) { eventually([] { return is_open.load(); }); }, nullptr));
    held.sum();
    std::atomic<int> returned{0};
    const auto abort = [&](ncclComm_t comm) { returned += ncclCommAbort(comm) == ncclSuccess ? 1 : 0; };
    const std::array threads{std::jthread{abort, rank.comm}, std::jthread{abort, held.comm}};
    eventually([] { return counters().aborts == 2; });
    NEVER(returned != 0);
    is_open = true;
    OK(cudaGraphDestroy(graph));
  });
}

TEST_CASE("each call is recorded, and stays in progress while its stream is full") {
  passes({"CUDA_DOUBLE_QUEUE_DEPTH=1"}, [] {
    const Rank rank = new_ranks(2)[0];
    static_cast<void>(doubles::take_nccl_calls());
    rank.launched(ncclReduceScatter(rank.data + 2, rank.data + 2, 3, ncclInt32, ncclMax, rank.comm, rank.stream));
    const doubles::NcclCall call = doubles::take_nccl_calls().at(0);
    EXPECT(call.name == "ncclReduceScatter" && call.type == ncclInt32 && call.op == ncclMax);
    EXPECT(call.bytes == 24 && call.alignment == 8 && call.stream == rank.stream);
    EXPECT(rank.begin_sum() == ncclInProgress);
    NEVER(state_of(rank.comm) != ncclInProgress);
  });
}

TEST_CASE("the root of a broadcast ends before the others have begun") {
  passes({}, [] {
    for (const Rank& rank : new_ranks(2)) {
      rank.launched(ncclBroadcast(rank.data, rank.data, 8, ncclFloat, 0, rank.comm, rank.stream));
      eventually([&] { return rank.is_idle(); });
      EXPECT(first(rank.data, rank.stream) == 1);
    }
  });
}

TEST_CASE("ranks on threads stay in step over many collectives") {
  for (const char* schedule : {"CUDA_DOUBLE_SCHEDULE=late", "CUDA_DOUBLE_SCHEDULE=7"}) {
    passes({schedule, "CUDA_DOUBLE_UNASKED_MS=1"}, [] {
      std::vector<std::thread> threads;
      for (const Rank& rank : new_ranks(4)) {
        threads.emplace_back([rank, device = static_cast<int>(threads.size())] {
          OK(cudaSetDevice(device));
          for (int round = 0; round < 500; ++round) {
            assign(rank.data, static_cast<float>(round + device), rank.stream);
            rank.sum(1);
            while (device % 2 == 0 && !rank.is_idle()) {
            }
            EXPECT(first(rank.data, rank.stream) == static_cast<float>(4 * round + 6));
          }
        });
      }
      for (std::thread& thread : threads) thread.join();
    });
  }
}

}  // namespace lockstep::test
