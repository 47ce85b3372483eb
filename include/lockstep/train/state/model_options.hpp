// Choosing the tensors to load or save, and their form in a file.
#pragma once

#include <cstddef>
#include <functional>
#include <lockstep/base/config.hpp>
#include <lockstep/core/element.hpp>
#include <lockstep/data/count.hpp>
#include <map>
#include <optional>
#include <string>
#include <vector>

namespace lockstep {

/// How a file has a tensor, where that is not as the state has it.
struct StoredForm {
  /// Its name there, in place of what `name_in_file` gives. Tensors of one name are tied: the file has them once.
  std::string name{};

  /// Whether its last two axes have changed places.
  bool transposed = false;

  /// Its shape there, if one side is padded. What both sides have is copied, and the rest is zero.
  std::vector<std::size_t> shape{};
};

/// Which tensors `load_tensors` sets. Only the chief's count.
struct LoadOptions {
  /// The state's names for them. With none, all of the state's.
  std::vector<std::string> names{};

  /// Turns the state's name for a tensor into the file's. By default they are the same.
  std::function<std::string(const std::string&)> name_in_file{};

  /// The state's names for tensors to leave as they are, such as a new head's or the optimiser's.
  std::vector<std::string> except{};

  /// By the state's names.
  std::map<std::string, StoredForm> stored_as{};
};

/// What `save_tensors` writes. Only the chief's count.
struct SaveOptions {
  /// Which tensors, under which names and in which form. The options that have loaded a model write it back alike.
  LoadOptions tensors{};

  /// The type that all floats are converted to. By default each keeps its own.
  std::optional<ElementType> float_type{};

  /// For each file's header. `"format"` is `"pt"` unless it is given.
  std::map<std::string, std::string> metadata{};

  /// A file takes tensors up to this many bytes, or one larger tensor. With 0, all go in one.
  Count max_file_bytes = 0;
};

}  // namespace lockstep
