// The bodies of data/paths.hpp.
#pragma once

#include <lockstep/core/error.hpp>
#include <lockstep/data/detail/records/file_list.hpp>
#include <lockstep/data/paths.hpp>
#include <string>
#include <utility>
#include <vector>

namespace lockstep {

std::vector<std::string> Paths::expand() const { return list(true); }

std::vector<std::string> detail::data_files(const Paths& paths) { return paths.list(paths.allows_empty_files_); }

std::vector<std::string> Paths::list(bool allows_empty_files) const {
  if (entries_.empty()) throw DataError{"the list of files is empty"};
  detail::FileList files;
  for (const std::string& entry : entries_) files.add(entry);
  if (!allows_missing_shards_) files.require_complete_shards();
  if (!allows_empty_files) files.require_no_empty_file();
  return std::move(files).take();
}

}  // namespace lockstep
