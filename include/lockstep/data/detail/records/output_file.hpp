// Writing a file that appears whole or not at all.
#pragma once

#include <sys/types.h>

#include <cstddef>
#include <lockstep/base/config.hpp>
#include <lockstep/base/file.hpp>
#include <lockstep/base/fork.hpp>
#include <lockstep/core/error.hpp>
#include <lockstep/data/file_name.hpp>
#include <span>
#include <string>
#include <string_view>

namespace lockstep::detail {

/// A file that is replaced atomically. It is written under a hidden name in the same folder, which `commit` renames
/// and the destructor otherwise removes. A pipe or a device is written directly. Every `DataError` names the file.
class OutputFile {
 public:
  /// The hidden name starts with `prefix`, and ends in ".partial".
  LOCKSTEP_DECL explicit OutputFile(FileName name, std::string_view prefix = ".lockstep-");

  /// For a file system that cannot rename: a new file that has its name from the start.
  struct InPlace {};
  LOCKSTEP_DECL OutputFile(FileName name, InPlace /*tag*/);

  OutputFile(const OutputFile&) = delete;
  OutputFile& operator=(const OutputFile&) = delete;
  LOCKSTEP_DECL ~OutputFile();

  [[nodiscard]] bool in_forked_child() const noexcept { return fork_sensor_.in_child(); }

  LOCKSTEP_DECL void write(std::span<const std::byte> bytes);

  /// Lets the disk begin on what has been written. It is a hint: `commit` reports any error.
  LOCKSTEP_DECL void start_flush() noexcept;

  /// Ends the writing. `commit` does this, unless it has been done.
  LOCKSTEP_DECL void sync();

  /// Gives the file its name.
  LOCKSTEP_DECL void commit();

  /// The file stays, or is another's by now: the destructor will not remove it.
  void disown() noexcept { temporary_.clear(); }

 private:
  /// The folder stays open, so that a change of the working directory does no harm.
  LOCKSTEP_DECL void open_folder_of(const std::string& path);
  LOCKSTEP_DECL void create_beside(const std::string& path, mode_t mode);

  LOCKSTEP_DECL void check_owner() const;

  [[noreturn]] LOCKSTEP_DECL void fail(int code) const;
  [[noreturn]] LOCKSTEP_DECL void fail(const std::string& reason) const;

  FileName name_;
  std::string prefix_;
  ForkSensor fork_sensor_;
  File folder_;
  File file_;
  std::string final_;
  std::string temporary_;  // empty for a pipe or a device, and after `commit`
};

}  // namespace lockstep::detail

#ifndef LOCKSTEP_SEPARATE_COMPILATION
#include <lockstep/data/impl/output_file.ipp>
#endif
