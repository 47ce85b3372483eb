// Reads host lists and host files.
#pragma once

#include <string>
#include <string_view>
#include <vector>

#include "launcher/options/hosts.hpp"

namespace launcher {

/// Adds `host`, or its slots if it is there already, as Open MPI does.
void add_host(std::vector<Host>& hosts, const Host& host);

/// Adds the hosts of "a:2,b:2". @throws ConfigError that starts with `origin`.
void add_host_list(std::vector<Host>& hosts, std::string_view list, std::string_view origin);

/// Adds the hosts of a file in Open MPI's, Horovod's or MPICH's spelling. @throws ConfigError that names the line.
void add_host_file(std::vector<Host>& hosts, std::string contents, std::string_view origin);

}  // namespace launcher
