// From the text of TF_CONFIG, or of Vertex AI's CLUSTER_SPEC, to a roster.
#pragma once

#include <algorithm>
#include <cstddef>
#include <cstdint>
#include <initializer_list>
#include <iterator>
#include <lockstep/base/numbers.hpp>
#include <lockstep/base/spelling.hpp>
#include <lockstep/base/text.hpp>
#include <lockstep/cluster/address.hpp>
#include <lockstep/cluster/detail/json.hpp>
#include <lockstep/cluster/detail/roster.hpp>
#include <lockstep/cluster/detail/roster_checks.hpp>
#include <lockstep/cluster/role.hpp>
#include <lockstep/core/error.hpp>
#include <map>
#include <string>
#include <string_view>
#include <utility>

namespace lockstep::detail {

/// What a task does. Those that train come first, in rank order.
enum class TfJobKind : std::uint8_t { chief, worker, parameter_server, evaluator };

[[nodiscard]] constexpr bool trains(TfJobKind kind) { return kind == TfJobKind::chief || kind == TfJobKind::worker; }

[[nodiscard]] constexpr Role role_of(TfJobKind kind) {
  if (trains(kind)) return Role::worker;
  return kind == TfJobKind::evaluator ? Role::evaluator : Role::parameter_server;
}

/// The kind of the job called `job`. @throws ConfigError that starts with `lead`, if the name is unknown.
[[nodiscard]] inline TfJobKind kind_of(std::string_view job, std::string_view lead) {
  const std::string name = lowered(trimmed(job));
  if (name == "chief" || name == "master" || name == "workerpool0") return TfJobKind::chief;
  if (name == "worker" || name == "workerpool1") return TfJobKind::worker;
  if (name == "ps" || name == "workerpool2") return TfJobKind::parameter_server;
  if (name == "evaluator" || name == "workerpool3") return TfJobKind::evaluator;
  throw ConfigError{text(lead, " ", in_quotes(job),
                         ", but the jobs are worker, chief, master, ps, evaluator and workerpool0 to workerpool3")};
}

/// One entry of "cluster".
struct TfJob {
  std::string place{};                          ///< Such as "cluster.worker".
  std::map<std::int64_t, const Json*> tasks{};  ///< By index. The sparse form, an object, may leave gaps.
};

[[nodiscard]] inline std::int64_t read_task_index(std::string_view spelling, std::string_view lead) {
  const std::int64_t index = parse_whole_number(spelling).value_or(-1);
  if (index < 0) throw ConfigError{text(lead, ", but an index is a whole number from 0 up")};
  return index;
}

[[nodiscard]] inline TfJob read_job(const Json& value, const std::string& job_name, std::string_view origin) {
  TfJob job{.place = text("cluster.", job_name)};
  const std::string name = text(origin, ": ", job.place);
  if (value.kind != Json::Kind::list && value.kind != Json::Kind::object) {
    throw ConfigError{text(name, " is ", shown(value), R"(, but must be a list, such as ["node-a:2222"])")};
  }
  if (value.items.size() > kMaxWorkers) {
    throw ConfigError{text(name, " lists ", value.items.size(), " tasks, but the limit is ", kMaxWorkers)};
  }
  for (const Json& task : value.items) {
    const std::int64_t index = value.kind == Json::Kind::list
                                   ? std::ssize(job.tasks)
                                   : read_task_index(task.key, text(name, " has the key ", in_quotes(task.key)));
    if (!job.tasks.emplace(index, &task).second) throw ConfigError{text(name, " has the index ", index, " twice")};
    if (task.kind != Json::Kind::string) {
      throw ConfigError{text(name, "[", index, "] is ", shown(task), R"(, but must be a string, "host:port")")};
    }
  }
  return job;
}

/// The jobs of "cluster" that have tasks.
[[nodiscard]] inline std::map<TfJobKind, TfJob> read_jobs(const Json& cluster, std::string_view origin) {
  const std::string name = text(origin, ": cluster");
  std::map<TfJobKind, TfJob> jobs;
  for (const auto& [job_name, value] : members_of(cluster, name)) {
    const TfJobKind kind = kind_of(value->key, text(name, " has the job"));
    TfJob job = read_job(*value, job_name, origin);
    if (job.tasks.empty()) continue;
    if (jobs.contains(kind)) {
      throw ConfigError{text(origin, ": ", jobs[kind].place, " and ", job.place, " name the same job; keep one")};
    }
    if (kind == TfJobKind::chief && job.tasks.size() > 1) {
      throw ConfigError{text(origin, ": ", job.place, " lists ", job.tasks.size(),
                             " tasks, but there is one chief; list the others as workers")};
    }
    jobs.emplace(kind, std::move(job));
  }
  return jobs;
}

/// This process, as "task" describes it.
struct TfTask {
  TfJobKind kind = TfJobKind::worker;
  int place = 0;  ///< Among the tasks of its job. Its index, unless the job has gaps.
};

[[nodiscard]] inline TfTask read_own_task(const Json& task, const std::map<TfJobKind, TfJob>& jobs,
                                          std::string_view origin) {
  const std::string name = text(origin, ": task");
  const JsonMembers members = members_of(task, name);
  const Json& type = required(members, "type", name, R"("worker")");
  const std::string type_is = text(name, ".type is ", shown(type));
  if (type.kind != Json::Kind::string) throw ConfigError{text(type_is, R"(, but must be a job, such as "worker")")};
  const TfJobKind kind = kind_of(type.spelling, text(name, ".type is"));
  const auto job = jobs.find(kind);
  // Nobody connects to an evaluator, so TensorFlow lets "cluster" leave it out.
  if (job == jobs.end() && kind != TfJobKind::evaluator) {
    throw ConfigError{text(type_is, ", but cluster lists no such task",
                           kind == TfJobKind::chief ? "; without one, worker 0 is the chief" : "")};
  }

  const Json& index = required(members, "index", name, "0");
  const std::string index_is = text(name, ".index is ", shown(index));
  const std::int64_t own_index = read_task_index(index.spelling, index_is);
  if (job == jobs.end()) {
    if (std::cmp_less(own_index, kMaxWorkers)) return {kind, static_cast<int>(own_index)};
    throw ConfigError{text(index_is, ", but a job has at most ", kMaxWorkers, " tasks")};
  }
  const auto& [place, tasks] = job->second;
  const auto own = tasks.find(own_index);
  if (own == tasks.end()) {
    throw ConfigError{text(index_is, ", but ", place, " has no such entry: it lists ", counted(tasks.size(), "task"),
                           ", from index ", tasks.begin()->first, " to ", tasks.rbegin()->first)};
  }
  return {kind, static_cast<int>(std::distance(tasks.begin(), own))};
}

/// Whether `members` has no cluster or an empty one, under which TensorFlow runs alone, and no sign that one was meant:
/// a key like "cluster" or a job's name, or a task that cannot be the only one.
[[nodiscard]] inline bool describes_lone_task(const JsonMembers& members, const std::string& origin) {
  const auto is_one_of = [](const std::string& word, std::initializer_list<std::string_view> words) {
    return std::ranges::count(words, word) != 0;
  };
  for (const auto& [key, value] : members) {
    if (key == "cluster" && value->kind == Json::Kind::object && value->items.empty()) continue;
    if (key.find("cluster") != std::string::npos || edit_distance(key, "cluster") <= 2 ||
        is_one_of(key, {"worker", "workers", "chief", "ps"})) {
      return false;
    }
  }
  if (!members.contains("task")) return true;
  return std::ranges::all_of(members_of(*members.at("task"), origin + ": task"), [&](const auto& member) {
    const std::string& spelling = member.second->spelling;
    if (member.first == "index") return parse_whole_number(spelling) == 0;
    return member.first != "type" || trains(kind_of(spelling, origin + ": task.type is"));
  });
}

/// The roster that `raw` describes, or the default one if it is blank or lists no cluster. `origin` names the variable.
[[nodiscard]] inline Roster roster_from_tf_config(std::string_view raw, const std::string& origin) {
  const Json config = parse_json(raw, origin);
  const JsonMembers members = members_of(config, origin);
  if (describes_lone_task(members, origin)) return {};
  if (members.contains("sparsecluster") && !members.contains("cluster")) {
    throw ConfigError{text(origin, R"( has "sparseCluster", which leaves out the other workers; )",
                           "turn off enableDynamicWorker in the TFJob")};
  }

  const auto jobs = read_jobs(required(members, "cluster", origin, R"({"worker": ["node-a:2222"]})"), origin);
  std::size_t workers = 0;
  for (const auto& [kind, job] : jobs) workers += trains(kind) ? job.tasks.size() : 0;
  check_worker_count(workers, origin);
  const TfTask own =
      read_own_task(required(members, "task", origin, R"({"type": "worker", "index": 0})"), jobs, origin);

  const bool follows_chief = own.kind == TfJobKind::worker && jobs.contains(TfJobKind::chief);
  Roster roster{.rank = own.place + (follows_chief ? 1 : 0), .role = role_of(own.kind), .source = origin};
  AddressReader reader{origin};
  for (const auto& [kind, job] : jobs) {
    for (const auto& [index, task] : job.tasks) {
      Address address = reader.read(task->spelling, text(job.place, "[", index, "]"));
      if (kind == TfJobKind::evaluator) {
        roster.evaluators = Evaluators::listed;
      } else {
        (trains(kind) ? roster.addresses : roster.servers).push_back(std::move(address));
      }
    }
  }
  return roster;
}

}  // namespace lockstep::detail
