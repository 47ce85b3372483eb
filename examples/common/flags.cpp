#include "common/flags.hpp"

#include <CLI/CLI.hpp>
#include <cstdio>
#include <sstream>

namespace common {
namespace {

std::string shortest(double number) { return (std::ostringstream{} << number).str(); }

}  // namespace

Flags::Flags(const std::string& description) : app_{std::make_unique<CLI::App>(description)} {}
Flags::~Flags() = default;

void Flags::add(const std::string& flag, const std::string& kind, const std::string& help,
                const std::function<void(const std::string&)>& store) {
  app_->add_option(flag)->description(help)->type_name(kind)->each(store);
}

void Flags::add_switch(const std::string& flag, bool& target, const std::string& help) {
  app_->add_flag(flag, target, help);
}

void Flags::add_path(const std::string& flag, const std::string& kind, std::string& target, const std::string& help) {
  add(flag, kind, target.empty() ? help : with_default(help, target), [flag, &target](const std::string& path) {
    // As from an unset variable. Taking it for no flag would train without the checkpoints that were asked for.
    if (path.empty()) throw UsageError{flag + " is empty, but must be a path"};
    target = path;
  });
}

void Flags::add_real(const std::string& flag, double& target, double least, double most, const std::string& help) {
  add(flag, "X", with_default(help, shortest(target)), [flag, &target, least, most](const std::string& text) {
    const std::optional<double> number = number_in<double>(text);
    if (!number || !(*number >= least && *number <= most)) {
      throw UsageError{flag + " is \"" + text + "\", but must be a number from " + shortest(least) + " to " +
                       shortest(most)};
    }
    target = *number;
  });
}

void Flags::needs(const std::string& flag, const std::string& other) {
  app_->get_option(flag)->needs(app_->get_option(other));
}
void Flags::excludes(const std::string& flag, const std::string& other) {
  app_->get_option(flag)->excludes(app_->get_option(other));
}

bool Flags::parse(int argc, const char* const* argv) {
  try {
    app_->parse(argc, argv);
  } catch (const CLI::CallForHelp&) {
    std::fputs(app_->help().c_str(), stdout);
    return false;
  } catch (const CLI::ParseError& error) {
    throw UsageError{error.what()};
  }
  return true;
}

bool Flags::was_given(const std::string& flag) const { return app_->count(flag) != 0; }

}  // namespace common
