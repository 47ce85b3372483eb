// The bodies of train/tensor_list.hpp.
#pragma once

#include <lockstep/base/text.hpp>
#include <lockstep/base/utf8.hpp>
#include <lockstep/train/detail/residuals.hpp>
#include <lockstep/train/detail/state/listing.hpp>
#include <lockstep/train/tensor_list.hpp>
#include <string>

namespace lockstep {

namespace detail {

/// @throws ConfigError unless `given` is a valid name that `listing` does not have yet.
[[nodiscard]] inline std::string unused_name(const Listing& listing, std::string_view given) {
  std::string name{given};
  const auto refuse = [&](std::string_view reason) {
    throw ConfigError{text("the tensor name ", in_quotes(name), " ", reason)};
  };
  if (name.empty() || name.size() > 1024) refuse("must have 1 to 1024 bytes");
  if (as_utf8(name) != name) refuse("is not UTF-8");
  if (name == kMetadataName || name.starts_with(kOwnBytesPrefix) || name.starts_with(kResidualsPrefix))
    refuse("is reserved");
  if (listing.tensors.contains(name) || listing.own.contains(name)) refuse("is listed twice");
  return name;
}

}  // namespace detail

TensorList::TensorList() noexcept = default;
TensorList::TensorList(TensorList&& other) noexcept = default;
TensorList& TensorList::operator=(TensorList&& other) noexcept = default;
TensorList::~TensorList() = default;

TensorList::TensorList(const TensorList& other)
    : listing_{other.listing_ ? std::make_unique<detail::Listing>(*other.listing_) : nullptr} {}

TensorList& TensorList::operator=(const TensorList& other) {
  if (this != &other) *this = TensorList{other};
  return *this;
}

TensorList& TensorList::own(std::string_view name, OwnBytes access) {
  if (!access.save || !access.restore) {
    throw ConfigError{detail::text("the own bytes ", detail::in_quotes(name), " need both save and restore")};
  }
  listing().own[detail::unused_name(listing(), name)] = {.access = std::move(access)};
  return *this;
}

TensorList& TensorList::add(std::string_view name, const detail::ErasedTensor& tensor, Slice slice, bool is_sliced) {
  detail::SliceLayout& layout = slice.layout_;
  const std::size_t elements = tensor.memory.given().count;
  if (elements != layout.held) {
    throw ConfigError{detail::text("the tensor ", detail::in_quotes(name), " was given ",
                                   detail::counted(elements, "element"), ", but ", is_sliced ? "its slice of " : "",
                                   "the shape ", detail::shape_text(layout.shape), " has ", layout.held)};
  }
  listing().tensors[detail::unused_name(listing(), name)] = {.dtype = tensor.dtype,
                                                             .layout = std::move(layout),
                                                             .memory = tensor.memory,
                                                             .is_on_device = tensor.is_on_device,
                                                             .is_sliced = is_sliced,
                                                             .weights = std::move(slice.weights_)};
  return *this;
}

TensorList& TensorList::add_own(std::string_view name, const detail::OwnObject& object, ResizeHook on_resize) {
  listing().own[detail::unused_name(listing(), name)] = {.access = {.on_resize = std::move(on_resize)},
                                                         .object = object};
  return *this;
}

detail::Listing& TensorList::listing() {
  if (!listing_) listing_ = std::make_unique<detail::Listing>();
  return *listing_;
}

}  // namespace lockstep
