#include <doctest/doctest.h>

#include <cstddef>
#include <cstdint>
#include <lockstep/train/detail/checkpoint/tensor_file.hpp>
#include <lockstep/train/load_tensors.hpp>
#include <lockstep/train/save_tensors.hpp>
#include <map>
#include <numeric>
#include <span>
#include <string>
#include <vector>

#include "support/refusal.hpp"
#include "support/scratch.hpp"
#include "train/checkpoint_files.hpp"
#include "train/sample_state.hpp"
#include "train/trials.hpp"

namespace lockstep::test {
namespace {

template <class T>
std::vector<T> stored_values(const std::string& path, const std::string& name, const std::vector<std::size_t>& shape) {
  detail::TensorFile file{path};
  const detail::StoredTensor& stored = file.read_header().tensors.at(name);
  CHECK((stored.dtype == detail::dtype_of<T>() && stored.shape == shape && stored.begin % sizeof(T) == 0));
  std::vector<T> values((stored.end - stored.begin) / sizeof(T));
  file.read(stored, 0, std::as_writable_bytes(std::span{values}));
  return values;
}

Trial exporting(const std::string& path, const SaveOptions& options) {
  return [=](CpuReplica& replica) {
    SampleState sample{replica, 1};
    save_tensors({replica, sample.list()}, path, options);
  };
}

}  // namespace

TEST_CASE("a model is written and read transposed, padded and tied, under its own names and in another float type") {
  const Scratch scratch;
  const std::string path = scratch.path("new/m.safetensors");
  const LoadOptions forms{.name_in_file = [](const std::string& name) { return "m." + name; },
                          .stored_as = {{"columns", {.transposed = true}},
                                        {"embedding", {.shape = {2, 2}}},
                                        {"head", {.name = "m.embedding", .shape = {2, 2}}},
                                        {"cube", {.transposed = true, .shape = {2, 4, 1}}}}};
  const auto trial = [&](bool loads) {
    return [&, loads](CpuReplica& replica) {
      const SampleState sample{replica, 1};
      const std::vector<float> padded{1, 2, 3, 4, 0, 0};
      const std::vector<std::int8_t> numbers{1, 2, 3, 4, 5, 6};
      std::vector<float> columns = loads ? std::vector<float>(sample.columns.size()) : sample.columns;
      std::vector<float> embedding = loads ? std::vector<float>(6, 9) : padded;
      std::vector<float> head = embedding;
      std::vector<std::int8_t> cube = loads ? std::vector<std::int8_t>(6) : numbers;
      TensorList tensors;
      tensors.replicated("embedding", embedding, {3, 2})
          .replicated("head", head, {3, 2})
          .replicated("cube", cube, {2, 1, 3});
      tensors.sliced("columns", columns,
                     Slice::box({2, 7}, {0, sample.own_columns.offset}, {2, sample.own_columns.count}));
      const State state{replica, tensors};
      if (loads) load_tensors(state, path, forms);
      if (!loads)
        save_tensors(state, path,
                     {.tensors = forms, .float_type = ElementType::float64, .metadata = {{"by", "\"me\"\n"}}});
      expect(columns == sample.columns && embedding == padded && head == padded && cube == numbers);
    };
  };
  check_passes(Layout::mixed(), trial(false));
  CHECK(names_in(scratch.path("new")) == Names{"m.safetensors"});
  const detail::SafetensorsHeader header = detail::TensorFile{path}.read_header();
  CHECK(header.tensors.size() == 3);
  CHECK(header.metadata == std::map<std::string, std::string>{{"by", "\"me\"\n"}, {"format", "pt"}});
  CHECK(stored_values<double>(path, "m.columns", {7, 2}) ==
        std::vector<double>{1, 8, 2, 9, 3, 10, 4, 11, 5, 12, 6, 13, 7, 14});
  CHECK(stored_values<double>(path, "m.embedding", {2, 2}) == std::vector<double>{1, 2, 3, 4});
  CHECK(stored_values<std::int8_t>(path, "m.cube", {2, 4, 1}) == std::vector<std::int8_t>{1, 2, 3, 0, 4, 5, 6, 0});
  check_passes(Layout::threads(3), trial(true));
}

TEST_CASE("a tensor of several windows comes back from its transposed form") {
  const Scratch scratch;
  check_passes(Layout::threads(2), [&](CpuReplica& replica) {
    std::vector<float> values(std::size_t{601} * 499);
    std::iota(values.begin(), values.end(), 0.0F);
    const std::vector<float> expected = values;
    const State state{replica, TensorList{}.replicated("w", values, {601, 499})};
    const LoadOptions form{.stored_as = {{"w", {.transposed = true}}}};
    save_tensors(state, scratch.folder(), {.tensors = form, .float_type = ElementType::float64});
    values = std::vector<float>(values.size());
    load_tensors(state, scratch.folder(), form);
    expect(values == expected);
  });
}

TEST_CASE("a folder gets one file or several with an index, in place of its earlier model, in a bucket too") {
  for (const bool can_rename : {true, false}) {
    const Scratch scratch;
    scratch.write("config.json", "{}");
    const auto check_writes = [&](std::size_t limit, const Names& names) {
      check_passes(Layout::processes(2), [&](CpuReplica& replica) {
        if (!can_rename) refuse_renaming();
        exporting(scratch.folder(), {.max_file_bytes = limit})(replica);
        SampleState sample{replica, 0};
        load_tensors({replica, sample.list()}, scratch.folder());
        expect(sample.has_tensors_of({replica, 1}));
      });
      CHECK(names_in(scratch.folder()) == names);
    };
    const std::string index = "model.safetensors.index.json";
    check_writes(0, {"config.json", "model.safetensors"});
    check_writes(56, {"config.json", "model-00001-of-00003.safetensors", "model-00002-of-00003.safetensors",
                      "model-00003-of-00003.safetensors", index});
    CHECK(has(bytes_in(scratch.path(index)), R"("total_size": 125)"));
    check_writes(100, {"config.json", "model-00001-of-00002.safetensors", "model-00002-of-00002.safetensors", index});
    check_writes(125, {"config.json", "model.safetensors"});
  }
}

TEST_CASE("what cannot be written is named, and leaves the earlier model as it was") {
  const Scratch scratch;
  const Layout two = Layout::threads(2);
  check_passes(two, exporting(scratch.folder(), {}));
  const std::string path = scratch.path("model.safetensors");
  const std::string before = bytes_in(path);
  const auto refused = [&](const SaveOptions& options, const std::string& words) {
    check_refused(two, exporting(path, options), {"ConfigError", words});
  };
  refused({.tensors = {.stored_as = {{"typo", {}}}}}, R"(no tensor "typo")");
  refused({.tensors = {.stored_as = {{"scalar", {.transposed = true}}}}}, "cannot be stored transposed");
  refused({.tensors = {.stored_as = {{"weights", {.shape = {6}}}}}}, "cannot be stored as [6]");
  refused({.tensors = {.stored_as = {{"weights", {.name = "columns", .shape = {2, 7}}}}}}, "but differ");
  refused({.float_type = ElementType::int8}, "float_type must be");
  refused({.metadata = {{"lockstep.step", "1"}}}, "is reserved");
  refused({.max_file_bytes = 10}, "give a folder");
  const auto with_weight = [&](float base, float by_rank) {
    return [=](CpuReplica& replica) {
      float weight = 0;
      const State state{replica, TensorList{}.replicated("w", weight)};
      weight = base + (by_rank * static_cast<float>(replica.rank()));
      save_tensors(state, path, {.float_type = ElementType::float16});
    };
  };
  check_refused(two, with_weight(70'000, 0), {"DataError", R"("w" has values that are too large for F16)"});
  check_refused(two, with_weight(0, 1), {"Drift", "Nothing was written"});
  CHECK((bytes_in(path) == before && names_in(scratch.folder()).size() == 1));
}

}  // namespace lockstep::test
