// The bodies of train/group.hpp.
#pragma once

#include <lockstep/base/text.hpp>
#include <lockstep/core/error.hpp>
#include <lockstep/core/require_same.hpp>
#include <lockstep/train/group.hpp>
#include <string>

namespace lockstep::detail {

std::vector<int> mesh_colors(const ErasedReplica& replica, std::span<const MeshAxis> axes) {
  std::string shape;
  std::size_t fixed = 1;  // the product of the sizes that are given, held once it is too large
  std::size_t open = 0;
  for (const MeshAxis& axis : axes) {
    shape += text(shape.empty() ? "" : " by ", axis.size, " (", in_quotes(axis.name), ")");
    if (axis.size == -1) {
      ++open;
    } else if (fixed <= replica.size()) {
      fixed *= axis.size > 0 ? static_cast<std::size_t>(axis.size) : 0;
    }
  }
  require_same(replica, std::array{Setting{"axes", shape}}, Purpose::split, "meshes", "Give all the same axes.");
  if (open > 1 || fixed == 0 || (open == 1 ? replica.size() % fixed != 0 : replica.size() != fixed)) {
    throw ConfigError{text("cannot lay ", counted(replica.size(), "replica"), " out in a mesh of ", shape,
                           ". The sizes must multiply to their number; one may be -1, and takes what is left")};
  }
  std::vector<int> colors;
  colors.reserve(axes.size());
  for (std::size_t stride = replica.size(); const MeshAxis& axis : axes) {
    const std::size_t size = axis.size == -1 ? replica.size() / fixed : static_cast<std::size_t>(axis.size);
    stride /= size;
    colors.push_back(static_cast<int>(replica.rank() - (replica.rank() / stride % size * stride)));
  }
  return colors;
}

}  // namespace lockstep::detail
