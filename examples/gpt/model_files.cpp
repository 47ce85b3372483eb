#include "model_files.hpp"

#include <unistd.h>

#include <array>
#include <cerrno>
#include <cstdio>
#include <filesystem>
#include <fstream>
#include <lockstep/train/load_tensors.hpp>
#include <lockstep/train/save_tensors.hpp>
#include <stdexcept>
#include <string_view>
#include <system_error>
#include <utility>
#include <vector>

#include "config.hpp"

namespace gpt {
namespace {

std::string name_in_transformers(std::string name) {
  constexpr std::array<std::pair<std::string_view, std::string_view>, 10> kParts{{{"tokens", "wte"},
                                                                                  {"positions", "wpe"},
                                                                                  {"blocks", "h"},
                                                                                  {"attention.norm", "ln_1"},
                                                                                  {"attention.in", "attn.c_attn"},
                                                                                  {"attention.out", "attn.c_proj"},
                                                                                  {"mlp.norm", "ln_2"},
                                                                                  {"mlp.in", "mlp.c_fc"},
                                                                                  {"mlp.out", "mlp.c_proj"},
                                                                                  {"head.norm", "ln_f"}}};
  for (const auto& [ours, theirs] : kParts) {
    if (const std::size_t place = name.find(ours); place != std::string::npos) name.replace(place, ours.size(), theirs);
  }
  return name;
}

/// GPT-2's tensors as transformers stores them. Its blocks' matrices are inputs x outputs.
lockstep::LoadOptions transformers_form(const Shape& shape, const std::string& prefix) {
  lockstep::LoadOptions form{
      .name_in_file = [prefix](const std::string& name) { return prefix + name_in_transformers(name); }};
  for (const Parameter& parameter : parameters_of(shape)) {
    if (parameter.role == Role::matrix && parameter.unit > 0) form.stored_as[parameter.name] = {.transposed = true};
  }
  return form;
}

/// OpenAI's files have no prefix, and those of `save_pretrained` have one. A checkpoint has the model's own form.
lockstep::LoadOptions form_of(const std::string& path, const Shape& shape) {
  const auto stored = lockstep::list_tensors(path);
  for (const std::string prefix : {"", "transformer."}) {
    if (!stored.contains(prefix + "wpe.weight")) continue;
    if (shape.architecture != Architecture::gpt2)
      throw std::runtime_error{"\"" + path + "\" is a GPT-2. Give --init-from its folder, with its config.json"};
    lockstep::LoadOptions form = transformers_form(shape, prefix);
    // Of two tied tensors, a file may have kept either.
    if (!stored.contains(prefix + "wte.weight")) form.stored_as["tokens.weight"] = {.name = "lm_head.weight"};
    return form;
  }
  return {};
}

std::vector<std::string> left_random(const std::vector<Parameter>& parameters, const Options& options) {
  std::vector<std::string> names;
  for (const std::string& start : options.init_except) {
    const std::size_t before = names.size();
    for (const Parameter& parameter : parameters) {
      if (parameter.name.starts_with(start)) names.push_back(parameter.name);
    }
    if (names.size() == before)
      throw std::runtime_error{"--init-except: no tensor's name starts with \"" + start + "\""};
  }
  return names;
}

[[noreturn]] void cannot_export(const std::string& path, int code) {
  throw std::system_error{code, std::generic_category(), "--export: cannot write \"" + path + "\""};
}

/// By renaming, so that it is whole, and so that a link into Hugging Face's cache is replaced and not written through.
void replace_file(const std::string& path, const std::string& text) {
  const std::string partial = path + ".partial";
  std::ofstream file{partial, std::ios::binary};
  file << text;
  file.close();
  if (file && std::rename(partial.c_str(), path.c_str()) == 0) return;
  const int code = errno;
  ::unlink(partial.c_str());
  cannot_export(path, code);
}

}  // namespace

void load_model(Replica& replica, const lockstep::TensorList& tensors, const Options& options) {
  const std::vector<Parameter> parameters = parameters_of(options.shape);
  lockstep::LoadOptions form = replica.is_chief() ? form_of(options.init_from, options.shape) : lockstep::LoadOptions{};
  form.except = left_random(parameters, options);
  const auto names = lockstep::load_tensors(lockstep::State{replica, tensors}, options.init_from, form);
  if (replica.is_chief()) std::fprintf(stderr, "loaded %zu of %zu tensors\n", names.size(), parameters.size());
}

Export::Export(Replica& replica, const Options& options) : replica_{replica}, options_{options} {
  if (options.export_to.empty() || !replica.is_chief()) return;
  std::error_code error;
  std::filesystem::create_directories(options.export_to, error);
  if (error) cannot_export(options.export_to, error.value());
  if (::access(options.export_to.c_str(), W_OK | X_OK) != 0) cannot_export(options.export_to, errno);
  config_ = config_text(options.shape, options.export_type == lockstep::ElementType::bfloat16 ? "bfloat16" : "float32",
                        config_path(options.init_from, options.shape.architecture));
}

void Export::write(const lockstep::TensorList& tensors) const {
  if (options_.export_to.empty()) return;
  lockstep::SaveOptions form{.float_type = options_.export_type, .max_file_bytes = options_.export_file_bytes};
  if (options_.shape.architecture == Architecture::gpt2)
    form.tensors = transformers_form(options_.shape, "transformer.");
  const std::string folder = options_.export_to + "/";  // even if its name ends in ".safetensors"
  lockstep::save_tensors(lockstep::State{replica_, tensors}, folder, form);
  if (replica_.is_chief()) replace_file(folder + "config.json", config_);
}

}  // namespace gpt
