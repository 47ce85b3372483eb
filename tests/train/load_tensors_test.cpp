#include <doctest/doctest.h>

#include <array>
#include <filesystem>
#include <lockstep/strategy/one_device.hpp>
#include <lockstep/train/load_tensors.hpp>
#include <lockstep/train/save_tensors.hpp>
#include <string>
#include <utility>
#include <vector>

#include "support/scratch.hpp"
#include "train/checkpoint_files.hpp"
#include "train/sample_state.hpp"
#include "train/trials.hpp"

namespace lockstep::test {
namespace {

/// The three tensors of a model after loading `path`, or the error and whether they were left alone.
std::string load_three(const std::string& path) {
  std::array<float, 3> values{};
  const auto trial = [&](CpuReplica& replica) {
    const State state{replica,
                      TensorList{}.replicated("a", values[0]).replicated("b", values[1]).replicated("c", values[2])};
    try {
      load_tensors(state, path);
    } catch (const Error&) {
      expect(values == std::array<float, 3>{});
      throw;
    }
    expect(values == std::array<float, 3>{1, 2, 3});
  };
  const std::vector<std::string> all = outcomes(Layout::processes(2), trial);
  CHECK(all.at(0) == all.at(1));
  return all.at(0);
}

}  // namespace

TEST_CASE("load_tensors takes a subset by name, converts floats, and leaves those that it is told to") {
  const std::string path = LOCKSTEP_TEST_DATA "/checkpoint-v1/" + kFirstFile;
  check_passes(Layout::tcp(2), [&](CpuReplica& replica) {
    std::vector<fp16> weights(6);
    std::vector<double> row(7);
    std::vector<float> head{9};
    TensorList tensors;
    tensors.replicated("weights", weights, {2, 3}).replicated("head", head);
    tensors.sliced("columns", row, Slice::box({2, 7}, {replica.rank(), 0}, {1, 7}));
    const State state{replica, tensors};
    expect(load_tensors(state, path, {.names = {"columns"}}) == Names{"columns"});
    expect(row[6] == 7 + (7 * replica.rank()) && static_cast<float>(weights[5]) == 0);
    expect(load_tensors(state, replica.is_chief() ? path : "", {.except = {"head"}}) == Names{"columns", "weights"});
    expect(static_cast<float>(weights[5]) == 1.5F && head[0] == 9);

    std::vector<float> renamed(3);
    load_tensors({replica, TensorList{}.replicated("x", renamed)}, path,
                 {.name_in_file = [](const auto&) { return kAwkwardName; }});
    expect(renamed == std::vector<float>{1, -0.5, 256});
  });
}

TEST_CASE("load_tensors names what keeps it from loading") {
  const Scratch scratch;
  std::string bytes = bytes_in(LOCKSTEP_TEST_DATA "/checkpoint-v1/" + kFirstFile);
  const std::string sound = scratch.write("sound", bytes);
  bytes[bytes.find("\x9a\x99\x99\x99")] = 0;  // in 1.1, the scalar
  const auto loading = [](const std::string& path, const char* name, std::vector<int> shape, LoadOptions options = {}) {
    return [=](CpuReplica& replica) {
      std::vector<float> values(shape.empty() ? 1 : 3);
      load_tensors({replica, TensorList{}.replicated(name, values, shape)}, path, options);
    };
  };
  const Layout two = Layout::threads(2);
  check_refused(two, loading(sound, "weights", {3}),
                {"DataError", R"("weights" is F32[3] in the state, but F32[2, 3])"});
  check_refused(two, loading(sound, "flags", {3}), {"DataError", "but BOOL[3]"});
  check_refused(two, loading(sound, "other", {3}),
                {"DataError", R"("other" is F32[3] in the state, but missing in the file)",
                 R"(not used:|  "columns" F32[2, 7])", "except"});
  check_refused(two, loading(sound, "other", {3}, {.names = {"other"}}), {"DataError", "but missing in the file"});
  check_refused(two, loading(sound, "other", {3}, {.names = {"typo"}}), {"ConfigError", R"(no tensor "typo")"});
  check_refused(two, loading(sound, "other", {3}, {.except = {"typo"}}), {"ConfigError", R"(no tensor "typo")"});
  check_refused(two, loading(scratch.write("damaged", bytes), "scalar", {}),
                {"DataError", "/damaged", "does not match its checksum"});
  check_refused(two, loading(scratch.path("none"), "a", {}), {"DataError", "/none", "No such file"});
  check_refused(two, loading(scratch.write("lfs", "version https://git-lfs"), "a", {}),
                {"DataError", "limit is 100000000", "Git LFS"});
}

TEST_CASE("load_tensors takes a model's index or folder, and refuses a part of a model") {
  const Scratch scratch;
  check_message(load_three(scratch.folder()), {"DataError", "has no safetensors file"});
  const std::string first = scratch.write("m-1.safetensors", HandMadeFile{{{"a", 1}, {"b", 2}, {"C", 3}}}.bytes());
  check_message(load_three(first),
                {"DataError", R"("c" is F32[] in the state, but missing)", R"(not used:|  "C" F32[]|)"});
  scratch.write("m-2.safetensors", HandMadeFile{{{"c", 3}, {"a", 9}}}.bytes());
  check_message(load_three(scratch.folder()), {"DataError", "2 files such as \"m-1.safetensors\"", "add their index"});

  const auto index_with = [&](const std::string& last) {
    return scratch.write("model.safetensors.index.json",
                         "\xef\xbb\xbf{\r\n  \"metadata\": {\"total_size\": 12, \"weight_map\": [null]},\r\n"
                         R"("weight_map": {"a": "m-1.safetensors", "b": "m-1.safetensors", )" +
                             last + "}}\r\n");
  };
  const std::string index = index_with(R"("c": "m-2.safetensors")");
  for (const std::string& path : {index, scratch.folder(), scratch.folder() + "/"}) CHECK(load_three(path) == "ok");
  const std::vector<std::pair<std::string, std::string>> faults{
      {R"("c": "m-3.safetensors")", "m-3.safetensors\": No such file"},
      {R"("c": "m-1.safetensors")", R"(m-1.safetensors" lacks "c")"},
      {R"("c": "../m-2.safetensors")", "outside its folder"},
      {R"("c": ["m-2.safetensors"])", "a file's name for each tensor"},
      {R"("a": "m-2.safetensors")", R"(lists "a" twice)"},
      {"", "not valid JSON"}};
  for (const auto& [last, reason] : faults) check_message(load_three(index_with(last)), {"DataError", reason});
  check_message(load_three(scratch.write("config.json", R"({"layers": 2})")),
                {"DataError", "config.json", "no weight_map"});

  scratch.write("model.safetensors", HandMadeFile{{{"a", 1}, {"b", 2}, {"c", 3}}}.bytes());
  CHECK(load_three(scratch.folder()) == "ok");
}

TEST_CASE("list_tensors gives the names and shapes of a model in several files") {
  const Scratch scratch;
  CHECK_THROWS_AS(static_cast<void>(list_tensors(scratch.folder())), DataError);
  OneDevice<Cpu>{}.run([&](auto& replica) {
    std::vector<float> matrix(6);
    std::vector<float> row(4);
    save_tensors({replica, TensorList{}.replicated("matrix", matrix, {2, 3}).replicated("row", row)}, scratch.folder(),
                 {.max_file_bytes = 1});
  });
  CHECK(list_tensors(scratch.folder()) == decltype(list_tensors("")){{"matrix", {2, 3}}, {"row", {4}}});
}

}  // namespace lockstep::test
