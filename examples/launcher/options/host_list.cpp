#include "launcher/options/host_list.hpp"

#include <iconv.h>

#include <algorithm>
#include <cstddef>
#include <cstdint>
#include <lockstep/cluster/detail/json_tidy.hpp>
#include <utility>

#include "launcher/library.hpp"

namespace launcher {

using lockstep::detail::odd_space_length;

namespace {

constexpr std::size_t kMaxHostFileBytes = std::size_t{1} << 20U;

/// The parser of one host with its settings: `[user@]host[:slots]`, and then any of Open MPI's or MPICH's `key=value`.
class HostParser {
 public:
  HostParser(std::string_view raw, std::string_view origin) : raw_{trimmed(raw)}, origin_{origin} {}

  [[nodiscard]] Host read() && {
    const std::vector<std::string> words = split(tightened(), " ");
    read_name(words.front());
    for (std::size_t at = 1; at < words.size(); ++at) read_setting(words[at]);
    if (!host_.has_given_slots && max_slots_ != 0) set_slots(max_slots_);
    if (max_slots_ != 0 && host_.slots > max_slots_) refuse("but slots is more than max_slots");
    if (host_.user.starts_with('-') || !std::ranges::all_of(split(host_.user, "@\\"), is_host_name)) {
      refuse("but a user's name has only letters, digits, dots, hyphens and underscores, and no hyphen first");
    }
    return std::move(host_);
  }

 private:
  [[noreturn]] void refuse(std::string_view why) const {
    throw ConfigError{text(origin_, " has ", in_quotes(raw_), ", ", why)};
  }

  /// Without the blanks in "slots = 2" and "a: 2".
  [[nodiscard]] std::string tightened() const {
    std::string out;
    for (const std::string& word : split(raw_, " \t")) {
      const bool joins = out.empty() || out.ends_with('=') || word.starts_with('=') || word.starts_with(':') ||
                         (out.ends_with(':') && parse_whole_number(word));
      out += joins ? word : " " + word;
    }
    return out;
  }

  [[nodiscard]] int number(std::string_view raw, std::string_view what, int least, int most) const {
    const auto value = parse_whole_number(raw);
    if (value && *value >= least && *value <= most) return static_cast<int>(*value);
    refuse(text("but ", what, " must be a whole number from ", least, " to ", most));
  }

  void set_slots(int slots) {
    if (std::exchange(host_.has_given_slots, true)) refuse("which gives the number of slots twice");
    host_.slots = slots;
  }

  void read_name(std::string_view word) {
    if (const std::size_t at = word.rfind('@'); at != std::string_view::npos) {
      host_.user = word.substr(0, at);
      word.remove_prefix(at + 1);
    }
    const std::size_t colon = word.rfind(':');
    if (colon != std::string_view::npos && !looks_like_ipv6(word) && !word.ends_with(']')) {
      set_slots(number(word.substr(colon + 1), "what follows the colon counts workers, is no port, and", 0, kMaxSlots));
      word = word.substr(0, colon);
    }
    if (word.starts_with('[') && word.ends_with(']')) word = word.substr(1, word.size() - 2);
    if (word.starts_with('-')) refuse("but a host's name cannot start with a hyphen");
    if (parse_whole_number(word)) refuse("which is no host; write host:2 for two workers");
    if (word.size() > kMaxHostBytes || (!is_host_name(word) && !looks_like_ipv6(word))) {
      refuse(text("but a host has only ASCII letters, digits, dots, hyphens and underscores, and 1 to ", kMaxHostBytes,
                  " of them"));
    }
    host_.name = word;
  }

  void read_setting(std::string_view word) {
    const std::size_t equals = word.find('=');
    std::string key = equals == std::string_view::npos ? "" : lowered(word.substr(0, equals));
    std::erase_if(key, [](char letter) { return letter == '-' || letter == '_'; });
    const std::string_view value = word.substr(equals + 1);
    if (key == "slots" || key == "slot" || key == "cpu" || key == "count" || key == "ncpus" ||
        parse_whole_number(word)) {
      set_slots(number(value, "slots", 0, kMaxSlots));
    } else if (key == "maxslots" || key == "slotsmax") {
      max_slots_ = number(value, "max_slots", 0, kMaxSlots);
    } else if (key == "port") {
      host_.ssh_port = number(value, "port", 1, UINT16_MAX);
    } else if (key == "username" || key == "user") {
      host_.user = value;
    } else if (key != "binding" && key != "ifhn" && key != "ifip") {  // MPICH's, for its own cores and addresses
      refuse(text("in which ", in_quotes(word), " is not known. Write host, host:2 or host slots=2, with a comma or a ",
                  "new line between hosts and # before a comment"));
    }
  }

  std::string_view raw_;
  std::string_view origin_;
  Host host_;
  int max_slots_ = 0;
};

/// What Windows saves as "Unicode", in UTF-8.
[[nodiscard]] std::string from_utf16(std::string bytes, std::string_view origin) {
  std::string out(bytes.size() * 2, '\0');
  char* source = bytes.data();
  char* target = out.data();
  std::size_t source_left = bytes.size();
  std::size_t target_left = out.size();
  iconv_t converter = ::iconv_open("UTF-8", "UTF-16");
  if (reinterpret_cast<std::intptr_t>(converter) != -1) {
    ::iconv(converter, &source, &source_left, &target, &target_left);
    ::iconv_close(converter);
  }
  if (source_left != 0) throw ConfigError{text(origin, " cannot be read as UTF-16; save it as UTF-8")};
  return out.substr(0, out.size() - target_left);
}

}  // namespace

void add_host(std::vector<Host>& hosts, const Host& host) {
  const auto same = std::ranges::find_if(hosts, [&](const Host& other) {
    if (host.is_local && other.is_local) return true;
    return other.name.size() == host.name.size() && lowered(other.name) == lowered(host.name) &&
           other.user == host.user && other.ssh_port == host.ssh_port;
  });
  if (same == hosts.end()) {
    if (hosts.size() == kMaxHosts) throw ConfigError{text("there are more than ", kMaxHosts, " hosts, the limit")};
    hosts.push_back(host);
    return;
  }
  same->slots += host.slots;
  same->has_given_slots = true;
  same->ports.insert(same->ports.end(), host.ports.begin(), host.ports.end());
  if (same->slots > kMaxSlots) throw ConfigError{text(host.name, " has more than ", kMaxSlots, " slots, the limit")};
}

void add_host_list(std::vector<Host>& hosts, std::string_view list, std::string_view origin) {
  std::string plain;
  while (!list.empty()) {
    const std::size_t odd = odd_space_length(list);
    plain += odd > 0 ? ' ' : list.front();
    list.remove_prefix(std::max<std::size_t>(odd, 1));
  }
  // The commas in MPICH's binding=user:0,2 do not part hosts.
  const std::string lower = lowered(plain);
  for (std::size_t at = lower.find("binding"); at < plain.size(); at = lower.find("binding", at + 1)) {
    const std::size_t equals = plain.find_first_not_of(" \t", at + std::string_view{"binding"}.size());
    if (equals == std::string::npos || plain[equals] != '=') continue;
    at = std::min(plain.find_first_not_of(" \t", equals + 1), plain.size());
    const std::size_t end = std::min(plain.find_first_of(" \t\r\n", at), plain.size());
    for (; at + 1 < end; ++at) {
      if (plain[at] == ',' && plain[at + 1] >= '0' && plain[at + 1] <= '9') plain[at] = '+';
    }
  }
  for (const std::string& entry : split(plain, ",;\r\n")) {
    if (!trimmed(entry).empty()) add_host(hosts, HostParser{entry, origin}.read());
  }
}

void add_host_file(std::vector<Host>& hosts, std::string contents, std::string_view origin) {
  if (contents.size() > kMaxHostFileBytes) throw ConfigError{text(origin, " is larger than 1 MiB, the limit")};
  if (contents.starts_with("\xFF\xFE") || contents.starts_with("\xFE\xFF")) contents = from_utf16(contents, origin);
  if (contents.find('\0') != std::string::npos) throw ConfigError{text(origin, " is not text; save it as UTF-8")};
  std::string_view rest = contents;
  if (rest.ends_with('\x1A')) rest.remove_suffix(1);  // from DOS's `copy`
  for (int number = 1; !rest.empty(); ++number) {
    const std::string_view line = rest.substr(0, rest.find_first_of("\r\n"));
    add_host_list(hosts, line.substr(0, std::min(line.find('#'), line.find("//"))),
                  text(origin, ", line ", number, ","));
    rest.remove_prefix(line.size());
    rest.remove_prefix(rest.starts_with("\r\n") ? 2 : std::min<std::size_t>(rest.size(), 1));
  }
}

}  // namespace launcher
