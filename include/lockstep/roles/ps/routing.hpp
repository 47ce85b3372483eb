// Checking the parts of a pull or push, and sorting them by the ps that holds them.
#pragma once

#include <cstddef>
#include <cstdint>
#include <lockstep/core/error.hpp>
#include <lockstep/core/request.hpp>
#include <lockstep/core/text.hpp>
#include <lockstep/roles/ps/model_map.hpp>
#include <lockstep/roles/ps/protocol.hpp>
#include <lockstep/roles/tensor_parts.hpp>
#include <map>
#include <span>
#include <string>
#include <vector>

namespace lockstep::detail {

/// What one call has to do with one ps.
struct Consignment {
  struct Stretch {
    std::size_t part;
    Shard span;  ///< In the part's values.
  };

  std::vector<std::uint64_t> pieces{};
  std::vector<Stretch> stretches{};  ///< In the order of the values on the wire.
  std::size_t values = 0;
};

class Routing {
 public:
  /// @throws ConfigError for a wrong size, an unknown tensor or row, or too much in one call.
  Routing(const ModelMap& map, std::span<const NamedPart> parts) : map_{&map} {
    for (std::size_t index = 0; index < parts.size(); ++index) add(index, parts[index]);
    for (const auto& [server, each] : by_server_) {
      if (each.pieces.size() < Parcel::kMostNumbers && each.values <= map.most_values()) continue;
      throw ConfigError{
          text("one call may move ", Parcel::kMostNumbers, " rows and ", map.most_values(), " floats to or from a ps")};
    }
  }

  [[nodiscard]] const std::map<std::size_t, Consignment>& by_server() const noexcept { return by_server_; }

 private:
  void add(std::size_t index, const NamedPart& part) {
    if (!part.tensor) {
      require_size(part, map_->size(), "the model has");
      for (std::size_t number = 0; number < map_->tensors().size(); ++number)
        add_whole(index, number, map_->tensors()[number].offset);
      return;
    }
    const std::size_t number = map_->number_of(*part.tensor);
    const ModelMap::Tensor& tensor = map_->tensors()[number];
    if (part.rows) {
      require_size(part, part.rows->size() * tensor.width,
                   text(counted(part.rows->size(), "row"), " of ", in_quotes(tensor.name), " would have"));
      add_rows(index, number, *part.rows);
    } else {
      require_size(part, tensor.size(), text("the tensor ", in_quotes(tensor.name), " has"));
      add_whole(index, number, 0);
    }
  }

  static void require_size(const NamedPart& part, std::size_t size, const std::string& what_has) {
    if (part.values.count == size) return;
    throw ConfigError{text(what_has, " ", counted(size, "float"), ", but ", part.values.count, " were given")};
  }

  void add_whole(std::size_t index, std::size_t number, std::size_t start) {
    const ModelMap::Tensor& tensor = map_->tensors()[number];
    for (std::size_t server = map_->holder_of(tensor, 0); server <= map_->holder_of(tensor, tensor.rows - 1);
         ++server) {
      const Shard held = map_->share_of(server, tensor);
      if (held.count == 0) continue;
      Consignment& to = by_server_[server];
      to.pieces.insert(to.pieces.end(), {number, kAllRows});
      to.stretches.push_back({index, {start + held.offset, held.count}});
      to.values += held.count;
    }
  }

  void add_rows(std::size_t index, std::size_t number, const std::vector<std::uint64_t>& rows) {
    const ModelMap::Tensor& tensor = map_->tensors()[number];
    std::map<std::size_t, std::size_t> count_at;  // by server: where this piece's count stands
    for (std::size_t place = 0; place < rows.size(); ++place) {
      if (rows[place] >= tensor.rows) {
        throw ConfigError{
            text("the tensor ", in_quotes(tensor.name), " has no row ", rows[place], ": it has ", tensor.rows)};
      }
      const std::size_t server = map_->holder_of(tensor, rows[place]);
      Consignment& to = by_server_[server];
      const auto [at, is_first] = count_at.try_emplace(server, to.pieces.size() + 1);
      if (is_first) to.pieces.insert(to.pieces.end(), {number, 0});
      ++to.pieces[at->second];
      to.pieces.push_back(rows[place]);
      to.stretches.push_back({index, {place * tensor.width, tensor.width}});
      to.values += tensor.width;
    }
  }

  const ModelMap* map_;
  std::map<std::size_t, Consignment> by_server_;
};

}  // namespace lockstep::detail
