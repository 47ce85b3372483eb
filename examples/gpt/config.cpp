#include "config.hpp"

#include <algorithm>
#include <array>
#include <cerrno>
#include <cstddef>
#include <filesystem>
#include <fstream>
#include <nlohmann/json.hpp>
#include <stdexcept>
#include <system_error>
#include <utility>
#include <vector>

namespace gpt {
namespace {

using Json = nlohmann::json;

constexpr const char* kOwnModelType = "lockstep_gpt";

/// One number of the shape. transformers takes the alias over the key, and the default if there is neither.
struct ShapeKey {
  const char* key;
  const char* alias;
  std::size_t Shape::* field;
  std::size_t by_default;
};

constexpr std::array kShapeKeys{ShapeKey{"vocab_size", "vocab_size", &Shape::vocabulary, 50'257},
                                ShapeKey{"n_positions", "max_position_embeddings", &Shape::positions, 1024},
                                ShapeKey{"n_embd", "hidden_size", &Shape::width, 768},
                                ShapeKey{"n_head", "num_attention_heads", &Shape::heads, 12},
                                ShapeKey{"n_layer", "num_hidden_layers", &Shape::layers, 12}};

/// The keys that would change what GPT-2 computes, and the values that do not. The first of those is the default.
std::vector<std::pair<const char*, std::vector<Json>>> fixed_keys(const Shape& shape) {
  return {{"activation_function", {"gelu_new", "gelu_pytorch_tanh", "gelu_fast"}},
          {"layer_norm_epsilon", {1e-5}},
          {"n_inner", {nullptr, 4 * shape.width}},
          {"scale_attn_weights", {true}},
          {"scale_attn_by_inverse_layer_idx", {false}},
          {"add_cross_attention", {false}},
          {"tie_word_embeddings", {true}}};
}

[[noreturn]] void refuse_config(const std::string& path, const std::string& reason) {
  throw std::runtime_error{"cannot use \"" + path + "\": " + reason};
}

[[noreturn]] void refuse_value(const std::string& path, const std::string& key, const Json& value,
                               const std::string& wanted) {
  refuse_config(path, key + " is " + value.dump().substr(0, 100) + ", but this program can only do " + wanted);
}

Json read_config(const std::string& path) {
  std::error_code error;
  const std::uintmax_t size = std::filesystem::file_size(path, error);
  if (error) refuse_config(path, error.message());
  if (size > (1U << 20U)) refuse_config(path, "it has more than 1 MiB, the limit");
  std::ifstream file{path, std::ios::binary};
  if (!file) refuse_config(path, std::generic_category().message(errno));
  const auto limit_depth = [&](int depth, Json::parse_event_t /*event*/, Json& /*parsed*/) {
    if (depth > 32) refuse_config(path, "it has more than 32 levels");
    return true;
  };
  try {
    Json config = Json::parse(file, limit_depth);
    if (!config.is_object()) refuse_config(path, "it is not a JSON object");
    return config;
  } catch (const Json::exception& mistake) {
    refuse_config(path, std::string{"it is not valid JSON in UTF-8: "} + mistake.what());
  }
}

}  // namespace

std::string config_path(const std::string& model, Architecture architecture) {
  namespace fs = std::filesystem;
  std::error_code ignored;  // loading the weights reports a bad path
  const bool is_beside = architecture == Architecture::gpt2 && fs::is_regular_file(model, ignored);
  const fs::path path = (is_beside ? fs::path{model}.parent_path() : fs::path{model}) / "config.json";
  return !model.empty() && fs::exists(fs::symlink_status(path, ignored)) ? path.string() : "";
}

Shape read_shape(const std::string& path) {
  const Json config = read_config(path);
  const Json type = config.value("model_type", Json{});
  if (type != "gpt2" && type != kOwnModelType) refuse_value(path, "model_type", type, "\"gpt2\" and its own exports");

  Shape shape{.architecture = type == "gpt2" ? Architecture::gpt2 : Architecture::own};
  for (const ShapeKey& entry : kShapeKeys) {
    const char* const key = config.contains(entry.alias) ? entry.alias : entry.key;
    const Json value = config.value(key, Json(entry.by_default));
    const std::size_t most = kShapeLimits.*entry.field;
    shape.*entry.field = value.is_number_unsigned() ? value.get<std::size_t>() : 0;
    if (shape.*entry.field < 1 || shape.*entry.field > most)
      refuse_value(path, key, value, "whole numbers from 1 to " + std::to_string(most));
  }
  shape.context = shape.positions;
  if (shape.width % shape.heads != 0) refuse_config(path, "n_head does not divide n_embd");

  for (const auto& [key, values] : fixed_keys(shape)) {
    const Json value = config.value(key, values.front());
    if (std::ranges::find(values, value) == values.end()) refuse_value(path, key, value, values.front().dump());
  }
  return shape;
}

std::string config_text(const Shape& shape, const std::string& dtype, const std::string& base) {
  Json config = base.empty() ? Json::object() : read_config(base);
  config["model_type"] = kOwnModelType;
  if (shape.architecture == Architecture::gpt2) {
    config["model_type"] = "gpt2";
    config["architectures"] = Json::array({"GPT2LMHeadModel"});
    for (const auto& [key, values] : fixed_keys(shape)) config[key] = values.front();
    // Their default is GPT-2's last token, which a smaller vocabulary lacks.
    if (base.empty()) config["bos_token_id"] = config["eos_token_id"] = nullptr;
  }
  for (const ShapeKey& entry : kShapeKeys) {
    config.erase(entry.alias);
    config[entry.key] = shape.*entry.field;
  }
  config["dtype"] = config["torch_dtype"] = dtype;  // the second is its name before transformers 4.56
  return config.dump(2) + "\n";
}

}  // namespace gpt
