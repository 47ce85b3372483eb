// Shows that each rule of the cudart double bites.
#include "doubles/scenes.hpp"

namespace lockstep::test {

TEST_CASE("the machine has the devices that the knobs give it") {
  passes({"CUDA_DOUBLE_NO_DRIVER=1"}, [] {
    int count = -7;
    EXPECT(cudaGetDeviceCount(&count) == cudaErrorInsufficientDriver && count == -7);
  });
  passes({"CUDA_VISIBLE_DEVICES="}, [] {
    int count = -7;
    EXPECT(cudaGetDeviceCount(&count) == cudaErrorNoDevice && count == 0);
  });
  passes({"CUDA_DOUBLE_GPUS=3", "CUDA_VISIBLE_DEVICES=2,0,3,1"}, [] {
    OK(cudaSetDevice(1));
    EXPECT(cudaSetDevice(2) == cudaErrorInvalidDevice);
  });
  const auto uuid = [](const Settings& settings, int device) {
    return play(settings, [&] {
      cudaDeviceProp properties{};
      OK(cudaGetDeviceProperties(&properties, device));
      Process::say(properties.name + std::string(properties.uuid.bytes, sizeof properties.uuid.bytes));
    });
  };
  CHECK(uuid({}, 2).starts_with("Test double"));
  CHECK(uuid({}, 2) == uuid({"CUDA_VISIBLE_DEVICES=2"}, 0));
  CHECK(uuid({}, 2) != uuid({}, 0));
  CHECK(uuid({}, 2) != uuid({"CUDA_DOUBLE_MACHINE=other"}, 2));
}

TEST_CASE("an error belongs to its thread, and a fault to its device") {
  passes([] {
    EXPECT(cudaSetDevice(9) == cudaErrorInvalidDevice);
    std::thread{[] { OK(cudaGetLastError()); }}.join();
    EXPECT(cudaPeekAtLastError() == cudaErrorInvalidDevice && cudaGetLastError() == cudaErrorInvalidDevice);
    OK(cudaGetLastError());
    OK(doubles::enqueue_fault(nullptr));
    EXPECT(cudaDeviceSynchronize() == cudaErrorIllegalAddress);
    EXPECT(cudaGetLastError() == cudaErrorIllegalAddress && cudaGetLastError() == cudaErrorIllegalAddress);
    OK(cudaSetDevice(1));
    OK(cudaDeviceSynchronize());
  });
}

TEST_CASE("device memory is poisoned, limited, and closed to the host") {
  passes({"CUDA_DOUBLE_MEMORY_MB=1"}, [] {
    float* data = nullptr;
    float* more = nullptr;
    OK(cudaMalloc(&data, 600'000));
    EXPECT(std::isnan(first(data)) && counters().live_allocations == 1);
    EXPECT(cudaMalloc(&more, 600'000) == cudaErrorMemoryAllocation);
    EXPECT(cudaMemset(data, 0, 600'001) == cudaErrorInvalidValue);
    OK(cudaFree(data));
    EXPECT(cudaFree(data) == cudaErrorInvalidValue && counters().live_allocations == 0);
    OK(cudaMalloc(&more, 600'000));
  });
  CHECK(play({}, [] { *static_cast<volatile float*>(upload({1.F})) = 2; }) == "[signal 11]");
}

TEST_CASE("copies block and read their source when CUDA's do") {
  passes([] {
    cudaStream_t stream = new_stream();
    float* const data = upload({1.F});
    float pageable = 2;
    OK(cudaMemcpyAsync(data, &pageable, 4, cudaMemcpyHostToDevice, stream));
    pageable = 3;
    EXPECT(first(data, stream) == 2);
    OK(cudaMemcpy(data, &pageable, 4, cudaMemcpyHostToDevice));
    EXPECT(first(data, stream) == 2 && first(data) == 3);

    float* pinned = nullptr;
    OK(cudaMallocHost(&pinned, 4));
    OK(cudaMemcpyAsync(pinned, data, 4, cudaMemcpyDeviceToHost, stream));
    EXPECT(std::isnan(*pinned));
    OK(cudaStreamSynchronize(stream));
    EXPECT(*pinned == 3);
    EXPECT(cudaMemcpy(&pageable, data, 4, cudaMemcpyHostToDevice) == cudaErrorInvalidValue);
  });
}

TEST_CASE("a missing wait in either direction gives a wrong result") {
  const auto round_trip = [](const Settings& settings, bool waits_before, bool waits_after) {
    return play(settings, [=] {
      cudaStream_t user = new_stream();
      cudaStream_t library = new_stream();
      float* const data = upload({1.F, 0.F});
      record(library);  // older work must not hide the mistake
      assign(data, 2, user);
      if (waits_before) OK(cudaStreamWaitEvent(library, record(user)));
      OK(launch(Copy<float>{data + 1, data}, 1, 1, library));
      if (waits_after) OK(cudaStreamWaitEvent(user, record(library)));
      Process::say(std::to_string(static_cast<int>(first(data + 1, user))));
    });
  };
  CHECK(round_trip({}, true, true) == "2\n");
  CHECK(round_trip({}, false, true) == "1\n");
  CHECK(round_trip({}, true, false) == "0\n");
  std::string unordered;
  for (int seed = 0; seed < 12; ++seed) {
    const Settings settings{"CUDA_DOUBLE_SCHEDULE=" + std::to_string(seed)};
    CHECK(round_trip(settings, true, true) == "2\n");
    unordered += round_trip(settings, true, false);
  }
  CHECK(unordered.find('0') != std::string::npos);
  CHECK(unordered.find('2') != std::string::npos);
}

TEST_CASE("streams and events order what CUDA orders, and no more") {
  passes([] {
    float* const data = upload({1.F});
    cudaStream_t blocking = new_stream(cudaStreamDefault);
    cudaStream_t apart = new_stream();
    assign(data, 2, blocking);
    EXPECT(first(data, apart) == 1 && first(data, cudaStreamPerThread) == 1 && first(data) == 2);
    assign(data, 3, nullptr);
    EXPECT(first(data, apart) == 2 && first(data, blocking) == 3);

    assign(data, 4, blocking);
    cudaEvent_t event = record(blocking);
    OK(cudaStreamWaitEvent(apart, event));
    assign(data, 5, blocking);
    OK(cudaEventRecord(event, blocking));
    EXPECT(first(data, apart) == 4);
    EXPECT(cudaEventQuery(event) == cudaErrorNotReady && first(data, apart) == 4);
    EXPECT(cudaEventQuery(event) == cudaSuccess && first(data, apart) == 5);

    OK(cudaSetDevice(1));
    EXPECT(cudaEventRecord(event, new_stream()) == cudaErrorInvalidResourceHandle);
    EXPECT(launch(Copy<float>{data, data}, 1, 1, apart) == cudaErrorInvalidResourceHandle);
  });
  breaks("after cudaStreamDestroy", [] {
    cudaStream_t stream = new_stream();
    OK(cudaStreamDestroy(stream));
    record(stream);
  });
}

TEST_CASE("work runs unasked in the end, and a blocked host function holds up only its stream") {
  passes({"CUDA_DOUBLE_UNASKED_MS=5"}, [] {
    static std::atomic<int> stage{0};
    cudaStream_t held = new_stream();
    const auto hold = [](void*) {
      stage = 1;
      eventually([] { return stage == 2; });
    };
    OK(cudaLaunchHostFunc(held, hold, nullptr));
    eventually([] { return stage == 1; });
    EXPECT(first(upload({1.F})) == 1);
    NEVER(cudaStreamQuery(held) == cudaSuccess);
    stage = 2;
    OK(cudaStreamSynchronize(held));
  });
}

TEST_CASE("a query from another thread spoils a capture unless that thread is relaxed") {
  passes([] {
    cudaStream_t stream = new_stream();
    cudaEvent_t event = record(new_stream());
    for (const cudaStreamCaptureMode mode : {cudaStreamCaptureModeRelaxed, cudaStreamCaptureModeGlobal}) {
      OK(cudaStreamBeginCapture(stream, cudaStreamCaptureModeGlobal));
      std::thread{[event, own = mode]() mutable {
        OK(cudaThreadExchangeStreamCaptureMode(&own));
        cudaEventQuery(event);
      }}.join();
      cudaGraph_t graph = nullptr;
      EXPECT((cudaStreamEndCapture(stream, &graph) == cudaSuccess) == (mode == cudaStreamCaptureModeRelaxed));
      if (graph != nullptr) OK(cudaGraphDestroy(graph));
    }
  });
}

TEST_CASE("choosing or using a GPU makes a context on it, and looking does not") {
  passes([] {
    int device = -1;
    cudaDeviceProp properties{};
    OK(cudaGetDevice(&device));
    OK(cudaGetDeviceProperties(&properties, 1));
    EXPECT(doubles::contexts().empty());
    OK(cudaSetDevice(2));
    float* const data = upload({1.F});
    EXPECT(doubles::contexts() == std::vector{2});
    std::thread{[data] { OK(cudaFree(data)); }}.join();
    EXPECT(doubles::contexts() == std::vector{0, 2});
  });
}

TEST_CASE("a launch waits while its stream is full") {
  passes({"CUDA_DOUBLE_QUEUE_DEPTH=3"}, [] {
    static std::atomic<bool> is_open{false};
    cudaStream_t stream = new_stream();
    OK(cudaLaunchHostFunc(stream, [](void*) { eventually([] { return is_open.load(); }); }, nullptr));
    std::atomic<int> launched{0};
    std::thread host{[&] {
      for (; launched < 5; ++launched) OK(doubles::enqueue(stream, [] {}));
    }};
    eventually([&] { return launched == 2; });
    NEVER(launched > 2);
    is_open = true;
    host.join();
  });
}

TEST_CASE("a graph holds what was captured, with its forks, and runs it at each launch") {
  passes([] {
    cudaStream_t stream = new_stream();
    cudaStream_t side = new_stream();
    float* const data = upload({0.F});
    cudaEvent_t outside = record(side);
    cudaGraph_t graph = nullptr;
    const auto capture = [&](bool joins) {
      OK(cudaStreamBeginCapture(stream, cudaStreamCaptureModeThreadLocal));
      OK(doubles::enqueue(stream, [=] { *doubles::translate(data, 1) += 1; }));
      OK(cudaStreamWaitEvent(side, record(stream)));
      OK(doubles::enqueue(side, [=] { *doubles::translate(data, 1) *= 3; }));
      if (joins) OK(cudaStreamWaitEvent(stream, record(side)));
      return cudaStreamEndCapture(stream, &graph);
    };
    EXPECT(capture(false) == cudaErrorStreamCaptureUnjoined);
    OK(capture(true));
    cudaGraphExec_t executable = nullptr;
    OK(cudaGraphInstantiate(&executable, graph, 0));
    EXPECT(first(data, stream) == 0);
    for (int launch = 0; launch < 2; ++launch) OK(cudaGraphLaunch(executable, stream));
    EXPECT(first(data, stream) == 12);

    OK(cudaStreamBeginCapture(stream, cudaStreamCaptureModeRelaxed));
    EXPECT(cudaEventQuery(record(stream)) == cudaErrorCapturedEvent);
    EXPECT(cudaStreamWaitEvent(stream, outside) == cudaErrorStreamCaptureIsolation);
  });
}

TEST_CASE("a kernel runs each thread once, out of order, if its shape is legal") {
  passes([] {
    unsigned* order = upload(std::vector<unsigned>(60));
    unsigned* next = upload(std::vector<unsigned>(1));
    std::array<void*, 2> arguments{&order, &next};
    cudaFuncAttributes attributes{};
    OK(cudaFuncGetAttributes(&attributes, &note_order));
    OK(cudaLaunchKernel(&note_order, dim3{3, 2}, 10, arguments.data()));
    next = nullptr;  // the launch has its own copy
    std::vector<unsigned> seen = download(order, 60);
    EXPECT(!std::is_sorted(seen.begin(), seen.end()) && counters().kernels_not_preloaded == 0);
    for (unsigned thread = 0; thread < 60; ++thread) EXPECT(std::count(seen.begin(), seen.end(), thread) == 1);

    copy_now<Four>(order, order + 4);
    copy_now<float>(order, order + 1);
    copy_now<float>(order, order + 1);
    EXPECT(counters().wide_accesses == 2 && counters().narrow_accesses == 4 && counters().kernels_not_preloaded == 2);
    EXPECT(launch(Copy<float>{}, 0, 1) == cudaErrorInvalidConfiguration);
    EXPECT(launch(Copy<float>{}, 1, 1025) == cudaErrorInvalidConfiguration);
    EXPECT(launch([big = std::array<char, 4097>{}](GpuThread) { EXPECT(big.empty()); }) == cudaErrorInvalidValue);
  });
}

TEST_CASE("a kernel touches only aligned, live memory within its reach") {
  breaks("past the end", [] { copy_now<Four>(upload(Floats(4)), upload(Floats(3))); });
  breaks("not aligned to 16", [] { copy_now<Four>(upload(Floats(4)), upload(Floats(8)) + 1); });
  breaks("outside every live allocation", [] { copy_now<float>(Floats(1).data(), upload({1.F})); });
  breaks("outside every live allocation", [] {
    float* const data = upload({1.F});
    OK(cudaFree(data));
    copy_now<float>(upload({1.F}), data);
  });
  breaks("without peer access", [] {
    float* const data = upload({1.F});
    OK(cudaDeviceEnablePeerAccess(1, 0));  // the wrong direction
    OK(cudaSetDevice(1));
    copy_now<float>(upload({1.F}), data);
  });
}

TEST_CASE("peer access works, is absent, or is broken") {
  for (const bool is_broken : {false, true}) {
    passes({is_broken ? "CUDA_DOUBLE_PEER_ACCESS=broken" : "CUDA_DOUBLE_PEER_ACCESS="}, [=] {
      float* const far = upload({1.F, 2.F});
      OK(cudaSetDevice(1));
      float* const near = upload({3.F, 4.F});
      cudaPointerAttributes attributes{};
      OK(cudaPointerGetAttributes(&attributes, far));
      EXPECT(attributes.type == cudaMemoryTypeDevice && attributes.device == 0 && attributes.devicePointer == nullptr);
      OK(cudaDeviceEnablePeerAccess(0, 0));
      EXPECT(cudaDeviceEnablePeerAccess(0, 0) == cudaErrorPeerAccessAlreadyEnabled);
      copy_now<float>(near, far);
      copy_now<float>(far + 1, near + 1);
      EXPECT(is_broken ? is_garbage(first(near)) && first(far + 1) == 2 : first(near) == 1 && first(far + 1) == 4);
    });
  }
  passes({"CUDA_DOUBLE_PEER_ACCESS=absent"}, [] {
    int can = 1;
    OK(cudaDeviceCanAccessPeer(&can, 0, 1));
    EXPECT(can == 0 && cudaDeviceEnablePeerAccess(1, 0) == cudaErrorPeerAccessUnsupported);
  });
}

}  // namespace lockstep::test
