// The bodies of core/detail/sampler_ledger.hpp, but for the comparison.
#pragma once

#include <algorithm>
#include <lockstep/core/detail/sampler_ledger.hpp>

namespace lockstep::detail {

[[gnu::cold]] std::shared_ptr<const void> SamplerLedger::add(const SamplerRecord& options, int line) {
  const std::scoped_lock lock{mutex_};
  if (has_overflowed_) return nullptr;
  auto entry = std::ranges::find_if(entries_,
                                    [&](const Entry& known) { return known.options == options && known.line == line; });
  if (entry == entries_.end()) {
    if (entries_.size() == kMaxEntries) {
      const auto oldest = std::ranges::find_if(entries_, [](const Entry& known) { return !known.is_in_use(); });
      has_overflowed_ = oldest == entries_.end();
      entries_.erase(has_overflowed_ ? entries_.begin() : oldest, has_overflowed_ ? entries_.end() : oldest + 1);
      if (has_overflowed_) return nullptr;
    }
    entry = entries_.insert(entries_.end(), Entry{.options = options, .line = line});
    has_news_.store(true, std::memory_order_relaxed);
  }
  std::shared_ptr<std::shared_ptr<const void>> users = entry->users.lock();
  if (!users) entry->users = users = std::make_shared<std::shared_ptr<const void>>();
  if (const std::shared_ptr<SamplerLedger> inner = inner_.lock()) pass_on(*entry, *inner);
  return users;
}

void SamplerLedger::pass_on_to(const std::shared_ptr<SamplerLedger>& inner) {
  const std::scoped_lock lock{mutex_};
  if (inner_.lock() == inner) return;
  inner_ = inner;
  for (Entry& entry : entries_) {
    if (entry.is_in_use()) pass_on(entry, *inner);
  }
}

[[gnu::cold]] void SamplerLedger::pass_on(Entry& entry, SamplerLedger& inner) {
  const std::shared_ptr<const void> use = inner.add(entry.options, entry.line);
  if (const auto users = entry.users.lock()) *users = use;
  entry.is_new = false;
}

bool SamplerLedger::is_passed_on() {
  const std::scoped_lock lock{mutex_};
  return !inner_.expired();
}

[[gnu::cold]] std::vector<SamplerLedger::Report> SamplerLedger::take_reports() {
  const std::scoped_lock lock{mutex_};
  std::vector<Report> reports;
  reports.reserve(entries_.size());
  for (Entry& entry : entries_) {
    reports.push_back({entry.options, entry.line, entry.is_in_use() ? 1U : 0U});
    entry.is_new = false;
  }
  has_news_.store(false, std::memory_order_relaxed);
  return reports;
}

}  // namespace lockstep::detail
