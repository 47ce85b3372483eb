// oneCCL's collectives on host memory as a contestant.
#include <chrono>
#include <cstddef>
#include <cstdint>
#include <cstdlib>
#include <exception>
#include <filesystem>
#include <fstream>
#include <iostream>
#include <oneapi/ccl.hpp>
#include <span>
#include <stdexcept>
#include <string>
#include <thread>
#include <vector>

#include "common/binding.hpp"
#include "common/contestant.hpp"
#include "peers/peer.hpp"

namespace {

using bench::Bytes;

int from_launcher(const std::string& variable) {
  const char* const value = std::getenv(variable.c_str());  // NOLINT(concurrency-mt-unsafe): nothing sets one
  if (value == nullptr) throw std::runtime_error{variable + " is not set; start this with Intel's mpiexec"};
  return std::stoi(value);
}

/// Rank 0 makes the store, and leaves its address in `folder` for the others.
ccl::shared_ptr_class<ccl::kvs> meet(int rank, const std::filesystem::path& folder) {
  const auto file = folder / "address";
  ccl::kvs::address_type address{};
  if (rank == 0) {
    auto store = ccl::create_main_kvs();
    address = store->get_address();
    std::ofstream{folder / "unfinished", std::ios::binary}.write(address.data(), std::ssize(address));
    std::filesystem::rename(folder / "unfinished", file);
    return store;
  }
  while (!std::filesystem::exists(file)) std::this_thread::sleep_for(std::chrono::milliseconds{2});
  if (!std::ifstream{file, std::ios::binary}.read(address.data(), std::ssize(address))) {
    throw std::runtime_error{"cannot read " + file.string()};
  }
  return ccl::create_kvs(address);
}

class OneCclContestant final : public bench::Peer {
 public:
  OneCclContestant(int rank, int size, const std::filesystem::path& folder)
      : communicator_{ccl::create_communicator(size, rank, meet(rank, folder))} {}

  [[nodiscard]] int rank() const override { return communicator_.rank(); }
  [[nodiscard]] int size() const override { return communicator_.size(); }
  void barrier() override { ccl::barrier(communicator_).wait(); }

  void all_reduce(Bytes buffer) override { sum(buffer.data(), count_of(buffer), type()); }

  void all_gather(Bytes buffer) override {
    ccl::allgather(own_part_of(buffer).data(), buffer.data(), part_count_of(buffer), type(), communicator_).wait();
  }

  void broadcast(Bytes buffer, int root) override {
    ccl::broadcast(static_cast<void*>(buffer.data()), count_of(buffer), type(), root, communicator_).wait();
  }

  Bytes reduce_scatter(Bytes buffer, Bytes spare) override {
    ccl::reduce_scatter(buffer.data(), spare.data(), count_of(spare), type(), ccl::reduction::sum, communicator_)
        .wait();
    return spare;
  }

  void all_to_all(Bytes source, Bytes result) override {
    ccl::alltoall(source.data(), result.data(), part_count_of(source), type(), communicator_).wait();
  }

  [[nodiscard]] std::uint64_t total(std::uint64_t count) override {
    sum(&count, 1, ccl::datatype::uint64);
    return count;
  }

 private:
  [[nodiscard]] ccl::datatype type() const { return is_bf16() ? ccl::datatype::bfloat16 : ccl::datatype::float32; }

  void sum(void* values, std::size_t count, ccl::datatype type) {
    ccl::allreduce(values, values, count, type, ccl::reduction::sum, communicator_).wait();
  }

  ccl::communicator communicator_;
};

}  // namespace

int main(int argc, char** argv) try {
  const std::vector<std::string> arguments(argv + 1, argv + argc);
  if (arguments.size() < 3 || (arguments[0] != "bound" && arguments[0] != "unbound")) {
    throw std::runtime_error{"usage: mpiexec -n RANKS oneccl_peer bound|unbound EMPTY_FOLDER CALL..."};
  }
  const bench::Cores cores;
  ccl::init();
  OneCclContestant oneccl{from_launcher("PMI_RANK"), from_launcher("PMI_SIZE"), arguments[1]};
  if (arguments[0] == "bound") cores.bind_this_thread(oneccl.rank());  // oneCCL places its worker thread itself
  return bench::run_peer(oneccl, std::span{arguments}.subspan(2));
} catch (const std::exception& error) {
  std::cerr << "oneccl_peer: " << error.what() << '\n';
  return 2;
}
