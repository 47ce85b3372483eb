// Checking the parts of a pull or push, and sorting them by the ps that holds them.
#pragma once

#include <cstddef>
#include <cstdint>
#include <lockstep/base/text.hpp>
#include <lockstep/core/error.hpp>
#include <lockstep/core/request.hpp>
#include <lockstep/roles/detail/ps/model_map.hpp>
#include <lockstep/roles/detail/ps/protocol.hpp>
#include <lockstep/roles/tensor_parts.hpp>
#include <map>
#include <span>
#include <string>
#include <utility>
#include <vector>

namespace lockstep::detail {

/// The part of a pull or push that goes to one ps.
struct ServerRequest {
  struct Range {
    std::size_t part;
    Shard span;  ///< In the part's values.
  };

  std::vector<TensorSlice> slices{};
  std::vector<Range> ranges{};  ///< In the order of the values on the wire.
  std::size_t rows = 0;         ///< That the slices list.
  std::size_t values = 0;
};

/// The `ServerRequest`s of one pull or push.
class Routing {
 public:
  /// @throws ConfigError for a wrong size, an unknown tensor or row, or too much in one call.
  Routing(const ModelMap& map, std::span<const NamedPart> parts) : map_{&map} {
    for (std::size_t index = 0; index < parts.size(); ++index) add(index, parts[index]);
    for (const auto& [server, each] : by_server_) {
      if (each.rows + (2 * each.slices.size()) < kMaxRequestRows && each.values <= map.most_values()) continue;
      throw ConfigError{
          text("one call may move ", kMaxRequestRows, " rows and ", map.most_values(), " floats to or from a ps")};
    }
  }

  [[nodiscard]] const std::map<std::size_t, ServerRequest>& by_server() const noexcept { return by_server_; }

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
      ServerRequest& to = by_server_[server];
      to.slices.push_back({.tensor = number});
      to.ranges.push_back({index, {start + held.offset, held.count}});
      to.values += held.count;
    }
  }

  void add_rows(std::size_t index, std::size_t number, const std::vector<std::uint64_t>& rows) {
    const ModelMap::Tensor& tensor = map_->tensors()[number];
    std::map<std::size_t, std::vector<std::uint64_t>> rows_by_server;
    for (std::size_t place = 0; place < rows.size(); ++place) {
      if (rows[place] >= tensor.rows) {
        throw ConfigError{
            text("the tensor ", in_quotes(tensor.name), " has no row ", rows[place], ": it has ", tensor.rows)};
      }
      const std::size_t server = map_->holder_of(tensor, rows[place]);
      ServerRequest& to = by_server_[server];
      rows_by_server[server].push_back(rows[place]);
      ++to.rows;
      to.ranges.push_back({index, {place * tensor.width, tensor.width}});
      to.values += tensor.width;
    }
    for (auto& [server, own] : rows_by_server) by_server_[server].slices.push_back({number, std::move(own)});
  }

  const ModelMap* map_;
  std::map<std::size_t, ServerRequest> by_server_;
};

}  // namespace lockstep::detail
