// An optimiser's state in a `TensorList`.
#pragma once

#include <torch/optim/adagrad.h>
#include <torch/optim/adam.h>
#include <torch/optim/adamw.h>
#include <torch/optim/optimizer.h>
#include <torch/optim/rmsprop.h>
#include <torch/optim/sgd.h>
#include <torch/serialize/archive.h>

#include <cstddef>
#include <cstdint>
#include <lockstep/base/codec.hpp>
#include <lockstep/base/text.hpp>
#include <lockstep/core/error.hpp>
#include <lockstep/interop/detail/torch/listing.hpp>
#include <lockstep/train/tensor_list.hpp>
#include <map>
#include <memory>
#include <optional>
#include <sstream>
#include <string>
#include <tuple>
#include <typeinfo>
#include <utility>
#include <vector>

namespace lockstep::detail {

/// The parts of one parameter's optimiser state that its options use.
struct OptimizerFields {
  std::map<std::string, torch::Tensor*> tensors{};
  std::int64_t* step = nullptr;
  bool starts_from_zeroes = true;  ///< Whether a step from zeroes is the same as one from no state.
};

/// Null unless the optimiser is one of LibTorch's whose state has the shapes of the parameters.
[[nodiscard]] inline std::unique_ptr<torch::optim::OptimizerParamState> new_state_for(
    const torch::optim::Optimizer& optimizer) {
  namespace optim = torch::optim;
  const std::type_info& type = typeid(optimizer);  // a class derived from one may keep more
  if (type == typeid(optim::SGD)) return std::make_unique<optim::SGDParamState>();
  if (type == typeid(optim::Adam)) return std::make_unique<optim::AdamParamState>();
  if (type == typeid(optim::AdamW)) return std::make_unique<optim::AdamWParamState>();
  if (type == typeid(optim::RMSprop)) return std::make_unique<optim::RMSpropParamState>();
  if (type == typeid(optim::Adagrad)) return std::make_unique<optim::AdagradParamState>();
  return nullptr;
}

/// `state` is of a type that `new_state_for` makes.
[[nodiscard]] inline OptimizerFields fields_in(torch::optim::OptimizerParamState& state,
                                               const torch::optim::OptimizerOptions& options) {
  namespace optim = torch::optim;
  OptimizerFields fields;
  const auto add_adam = [&](auto& adam, bool is_amsgrad) {
    fields = {{{"exp_avg", &adam.exp_avg()}, {"exp_avg_sq", &adam.exp_avg_sq()}}, &adam.step()};
    if (is_amsgrad) fields.tensors["max_exp_avg_sq"] = &adam.max_exp_avg_sq();
  };
  if (auto* const sgd = dynamic_cast<optim::SGDParamState*>(&state)) {
    const auto& given = dynamic_cast<const optim::SGDOptions&>(options);
    if (given.momentum() != 0) fields.tensors["momentum_buffer"] = &sgd->momentum_buffer();
    fields.starts_from_zeroes = given.dampening() == 0;
  } else if (auto* const adam = dynamic_cast<optim::AdamParamState*>(&state)) {
    add_adam(*adam, dynamic_cast<const optim::AdamOptions&>(options).amsgrad());
  } else if (auto* const adamw = dynamic_cast<optim::AdamWParamState*>(&state)) {
    add_adam(*adamw, dynamic_cast<const optim::AdamWOptions&>(options).amsgrad());
  } else if (auto* const rmsprop = dynamic_cast<optim::RMSpropParamState*>(&state)) {
    const auto& given = dynamic_cast<const optim::RMSpropOptions&>(options);
    fields = {{{"square_avg", &rmsprop->square_avg()}}, &rmsprop->step()};
    if (given.momentum() > 0) fields.tensors["momentum_buffer"] = &rmsprop->momentum_buffer();
    if (given.centered()) fields.tensors["grad_avg"] = &rmsprop->grad_avg();
  } else {
    auto& adagrad = dynamic_cast<optim::AdagradParamState&>(state);
    fields = {{{"sum", &adagrad.sum()}}, &adagrad.step()};
  }
  return fields;
}

/// What an optimiser has besides its tensors.
struct OptimizerScalars {
  std::vector<double> learning_rates;              ///< For each group.
  std::vector<std::optional<std::int64_t>> steps;  ///< For each listed parameter, if it has a state.
};

inline auto fields(OptimizerScalars& m) { return std::tie(m.learning_rates, m.steps); }

/// The state of an optimiser that `new_state_for` knows. LibTorch makes a parameter's state in its first step, but a
/// `State` needs its tensors from the start, so this makes them.
class KnownOptimizer : public std::enable_shared_from_this<KnownOptimizer> {
 public:
  explicit KnownOptimizer(torch::optim::Optimizer& optimizer) : optimizer_{&optimizer}, outline_{outline()} {}

  /// Lists the tensors of a parameter of `group`, each under `name` and its field.
  void list(TensorList& tensors, const std::string& name, const HeldParameter& parameter, std::size_t group) {
    Entry entry{parameter.tensor, group, new_state_for(*optimizer_)};
    const OptimizerFields fields = fields_of(entry);
    if (fields.tensors.empty()) return;
    for (const auto& [field, tensor] : fields.tensors) {
      if (!tensor->defined()) *tensor = torch::zeros_like(parameter.tensor.detach());
    }
    if (fields.starts_from_zeroes) install(entry);
    Entry& listed = entries_[name] = std::move(entry);
    for (const auto& each : fields.tensors) {
      const auto find = [self = shared_from_this(), &listed, field = each.first] {
        torch::Tensor* const now = self->fields_of(listed).tensors[field];
        return now != nullptr ? *now : torch::Tensor{};
      };
      list_tensor(tensors, text(name, ".", each.first), find, parameter.slice_or_null());
    }
  }

  /// @throws ConfigError if the optimiser has come to keep more than was listed.
  [[nodiscard]] std::string save() {
    if (outline() != outline_) {
      throw ConfigError{"the optimiser has other parameters or options than when it was listed; make the State anew"};
    }
    OptimizerScalars scalars;
    for (const auto& group : optimizer_->param_groups()) scalars.learning_rates.push_back(group.options().get_lr());
    for (auto& [name, entry] : entries_) {
      const std::int64_t* const step = fields_of(entry).step;
      scalars.steps.emplace_back();
      if (installed(entry) != nullptr) scalars.steps.back() = step != nullptr ? *step : 0;
    }
    return encode(scalars);
  }

  /// After the tensors. @throws DataError if `saved` is of other groups.
  void restore(const std::string& saved) {
    const OptimizerScalars scalars = decode<OptimizerScalars>(saved).value_or(OptimizerScalars{});
    auto& groups = optimizer_->param_groups();
    if (scalars.learning_rates.size() != groups.size() || scalars.steps.size() != entries_.size()) {
      throw DataError{text("the optimiser has ", counted(groups.size(), "parameter group"), ", but ",
                           scalars.learning_rates.size(), " were stored; make it as it was")};
    }
    for (std::size_t group = 0; auto& each : groups) each.options().set_lr(scalars.learning_rates[group++]);
    for (std::size_t index = 0; auto& [name, entry] : entries_) {
      const std::optional<std::int64_t> step = scalars.steps[index++];
      if (std::int64_t* const target = fields_of(entry).step) *target = step.value_or(0);
      step ? install(entry) : withdraw(entry);
    }
  }

 private:
  using ParameterState = torch::optim::OptimizerParamState;

  struct Entry {
    torch::Tensor parameter;
    std::size_t group = 0;
    std::unique_ptr<ParameterState> spare;  // stands in while the optimiser has none
  };

  /// For each group, how many parameters it has, and how many tensors for each.
  [[nodiscard]] std::vector<std::pair<std::size_t, std::size_t>> outline() const {
    std::vector<std::pair<std::size_t, std::size_t>> all;
    for (const auto& group : optimizer_->param_groups())
      all.emplace_back(group.params().size(), fields_in(*new_state_for(*optimizer_), group.options()).tensors.size());
    return all;
  }

  [[nodiscard]] ParameterState* installed(const Entry& entry) const {
    const auto found = optimizer_->state().find(entry.parameter.unsafeGetTensorImpl());
    return found != optimizer_->state().end() ? found->second.get() : nullptr;
  }

  /// Empty if the state or its group is gone.
  [[nodiscard]] OptimizerFields fields_of(Entry& entry) const {
    ParameterState* const own = installed(entry);
    if (own != nullptr) entry.spare.reset();
    if ((own == nullptr && !entry.spare) || entry.group >= optimizer_->param_groups().size()) return {};
    return fields_in(own != nullptr ? *own : *entry.spare, optimizer_->param_groups()[entry.group].options());
  }

  void install(Entry& entry) {
    if (installed(entry) == nullptr)
      optimizer_->state()[entry.parameter.unsafeGetTensorImpl()] = std::move(entry.spare);
  }

  void withdraw(Entry& entry) {
    if (installed(entry) == nullptr) return;
    entry.spare = std::move(optimizer_->state().at(entry.parameter.unsafeGetTensorImpl()));
    optimizer_->state().erase(entry.parameter.unsafeGetTensorImpl());
  }

  torch::optim::Optimizer* optimizer_;
  std::vector<std::pair<std::size_t, std::size_t>> outline_;
  std::map<std::string, Entry> entries_;
};

/// Any optimiser, through its `save` and `load`. @throws ConfigError if those keep nothing.
[[nodiscard]] inline OwnBytes archived_optimizer(torch::optim::Optimizer& optimizer, torch::Device device,
                                                 std::size_t rank) {
  const auto save = [&optimizer] {
    torch::serialize::OutputArchive archive;
    optimizer.save(archive);
    std::ostringstream bytes;
    archive.save_to(bytes);
    return std::move(bytes).str();
  };
  const auto open = [device](const std::string& saved) {
    torch::serialize::InputArchive archive;
    archive.load_from(saved.data(), saved.size(), device);
    return archive;
  };
  if (open(save()).keys().empty()) {
    throw ConfigError{"the optimiser's save() keeps nothing; override save and load, or list the module without it"};
  }
  return inherited_bytes(rank, save, [&optimizer, open](const std::string& saved) {
    torch::serialize::InputArchive archive = open(saved);
    optimizer.load(archive);
  });
}

/// @throws ConfigError if the optimiser trains a tensor that the wrapper does not average.
inline void list_optimizer(TensorList& list, const std::string& prefix, torch::optim::Optimizer& optimizer,
                           const std::vector<HeldParameter>& parameters, std::size_t rank) {
  std::map<const void*, const HeldParameter*> trained;
  for (const HeldParameter& each : parameters) {
    if (each.is_trained) trained[each.tensor.unsafeGetTensorImpl()] = &each;
  }
  const std::string own_name = prefix + "optimizer";
  const auto known = new_state_for(optimizer) ? std::make_shared<KnownOptimizer>(optimizer) : nullptr;
  torch::Device device = torch::kCPU;
  for (std::size_t group = 0; group < optimizer.param_groups().size(); ++group) {
    for (const torch::Tensor& parameter : optimizer.param_groups()[group].params()) {
      if (const auto found = trained.find(parameter.unsafeGetTensorImpl()); found != trained.end()) {
        device = parameter.device();
        if (known) known->list(list, text(own_name, ".", found->second->name), *found->second, group);
      } else if (parameter.requires_grad()) {
        throw ConfigError{text("the optimiser trains a tensor of shape ", c10::str(parameter.sizes()),
                               " that is not in the wrapped module; register it there, and wrap that. For a sharded "
                               "module, give it parameters() of the wrapper")};
      }
    }
  }
  if (!known) {
    list.own(own_name, archived_optimizer(optimizer, device, rank));
    return;
  }
  list.own(own_name,
           inherited_bytes(
               rank, [known] { return known->save(); }, [known](const std::string& saved) { known->restore(saved); }));
}

}  // namespace lockstep::detail
