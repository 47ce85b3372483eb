#include <doctest/doctest.h>

#include <cstddef>
#include <fstream>
#include <lockstep/cluster/cluster.hpp>
#include <map>
#include <nlohmann/json.hpp>
#include <string>
#include <string_view>

#include "describe.hpp"

namespace {

using lockstep::Cluster;
using lockstep::test::describe_tf_config;

constexpr std::string_view kTwoWorkers = R"({"worker": ["a:1", "b:2"]})";

std::string config(std::string_view cluster, std::string_view task = R"({"type": "worker", "index": 1})") {
  return lockstep::detail::text(R"({"cluster": )", cluster, R"(, "task": )", task, "}");
}

std::string with_index(std::string_view index) {
  return config(kTwoWorkers, lockstep::detail::text(R"({"type": "worker", "index": )", index, "}"));
}

void check_refused(const std::string& json, std::string_view cause) {
  const std::string message = describe_tf_config(json);
  CAPTURE(message);
  CAPTURE(cause);
  CHECK(message.starts_with("lockstep: TF_CONFIG"));
  CHECK(message.find(cause) != std::string::npos);
}

/// `marked` is malformed JSON on one short line, with a "^" put in where the caret should point.
void check_mistake(std::string marked, std::string_view advice) {
  const std::size_t offset = marked.find('^');
  marked.erase(offset, 1);
  check_refused(marked, lockstep::detail::text("is not valid JSON at line 1, column ", offset + 1, ": "));
  check_refused(marked, advice);
}

}  // namespace

TEST_CASE("TF_CONFIG means what it means to TensorFlow") {
  // Where lockstep differs on purpose: it accepts more job names, gives every task the number of workers, and
  // refuses what could never run.
  const std::map<std::string, std::string> accepted{
      {"master_as_master", "0 of 3"},   {"master_as_worker", "1 of 3"},       {"master_with_ps", "2 of 3"},
      {"workerpool_primary", "0 of 3"}, {"sparse_after_gap", "1 of 2"},       {"empty_string", "0 of 1"},
      {"ps_as_ps", "0 of 3"},           {"evaluator_as_evaluator", "0 of 3"}, {"missing_cluster", "0 of 1"}};
  const std::map<std::string, std::string> refused{
      {"index_negative", "task.index is -1, but an index is a whole number from 0 up"},
      {"missing_port", R"(cluster.worker[0] is "host1.example", which has no port)"},
      {"port_out_of_range", R"(cluster.worker[1] is "host2.example:99999", but a port is)"},
      {"duplicate_address", "cluster.worker[0] and cluster.worker[1] are both host1.example:2222"},
      {"duplicate_address_across_jobs", "cluster.chief[0] and cluster.worker[0] are both host1.example:2222"},
      // TensorFlow refuses the rest too.
      {"missing_index", R"(task has no "index")"},
      {"chief_index_out_of_range", "task.index is 1, but cluster.chief has no such entry"},
      {"index_not_a_number", R"(task.index is "one")"},
      {"two_chiefs", "cluster.chief lists 2 tasks, but there is one chief"},
      {"task_type_not_in_cluster", "cluster lists no such task; without one, worker 0 is the chief"},
      {"empty_worker_list", "lists 0 workers"},
      {"job_as_string", R"(cluster.worker is "host1.example:2222", but must be a list)"},
      {"missing_and_trailing_comma", "A comma is missing"},
      {"missing_comma", "A comma is missing"},
      {"trailing_comma", "Remove the trailing comma"},
      {"single_quotes", "column 2: invalid literal. JSON needs double quotes"}};

  std::ifstream file{LOCKSTEP_TEST_DATA "/oracle/tf_config.jsonl"};
  int agreed = 0;
  for (std::string line; std::getline(file, line);) {
    const auto recorded = nlohmann::json::parse(line);
    const auto id = recorded.at("id").get<std::string>();
    const auto json = recorded.at("tf_config").get<std::string>();
    CAPTURE(id);
    if (refused.contains(id)) {
      check_refused(json, refused.at(id));
    } else if (accepted.contains(id)) {
      CHECK(describe_tf_config(json).substr(0, 6) == accepted.at(id));
    } else {
      const Cluster cluster = Cluster::from_tf_config(json);
      const auto& returns = recorded.at("returns");
      CHECK(cluster.rank() == returns.at("id_in_cluster").get<int>());
      CHECK(cluster.size() == returns.at("worker_count").get<int>());
      CHECK(cluster.is_chief() == returns.at("is_chief").get<bool>());
      const std::string own = cluster.addresses().at(static_cast<std::size_t>(cluster.rank())).to_string();
      if (cluster.size() > 1) CHECK(returns.at("master").get<std::string>().ends_with(own));
      ++agreed;
    }
  }
  CHECK(agreed == 13);
}

TEST_CASE("the chief comes first, then the workers by index, and nobody else counts") {
  CHECK(describe_tf_config(config(R"({"evaluator": ["e:1"], "worker": ["b:1", "a:1"], "ps": ["p:1"],
                                      "master": ["m:1"]})")) == "2 of 3: m:1 b:1 a:1");
  CHECK(describe_tf_config(config(R"({"workerpool3": ["e:1"], "workerpool2": ["p:1"], "workerpool1": ["w:1"],
                                      "workerpool0": ["m:1"]})",
                                  R"({"type": "workerpool1", "index": 0})")) == "1 of 2: m:1 w:1");
  CHECK(describe_tf_config(config(R"({"worker": {"10": "c:1", "2": "b:1", "1": "a:1"}})")) == "0 of 3: a:1 b:1 c:1");
  CHECK(describe_tf_config(config(R"({"chief": [], "ps": [], "worker": ["a:1", "b:2"]})")) == "1 of 2: a:1 b:2");
}

TEST_CASE("parameter servers and evaluators have a role, and are never the chief") {
  using lockstep::Role;
  const auto task = [](std::string_view type, int index, std::string_view more = R"(, "ps": ["p:1", "p:2"])") {
    return Cluster::from_tf_config(
        config(lockstep::detail::text(R"({"chief": ["c:1"], "worker": ["a:1"])", more, "}"),
               lockstep::detail::text(R"({"type": ")", type, R"(", "index": )", index, "}")));
  };
  const auto check = [](const Cluster& cluster, Role role, int rank) {
    CHECK(cluster.role() == role);
    CHECK(cluster.rank() == rank);
    CHECK(cluster.size() == 2);
    CHECK_FALSE(cluster.is_chief());
  };
  check(task("worker", 0), Role::worker, 1);
  check(task("ps", 0), Role::parameter_server, 0);
  check(task("workerpool2", 1), Role::parameter_server, 1);
  check(task("workerpool3", 0, R"(, "workerpool3": ["e:1"])"), Role::evaluator, 0);
  check(task("evaluator", 1), Role::evaluator, 1);  // it need not be listed
  CHECK_THROWS_WITH(task("evaluator", 4096), doctest::Contains("a job has at most 4096 tasks"));
  CHECK_THROWS_WITH(task("ps", 0, ""), doctest::Contains("cluster lists no such task"));
  CHECK_THROWS_WITH(task("ps", 2), doctest::Contains("cluster.ps has no such entry"));

  CHECK(lockstep::detail::roster_of(task("chief", 0)).servers.size() == 2);
  CHECK_NOTHROW(lockstep::detail::refuse_evaluator(task("ps", 0)));
  CHECK_THROWS_WITH(lockstep::detail::refuse_evaluator(task("evaluator", 0)),
                    doctest::Contains("makes this process an evaluator"));
}

TEST_CASE("the four classic flags give a cluster, as people type them") {
  using lockstep::Cluster;
  using lockstep::Role;
  for (const char* const workers : {"a:1,b:2", " a:1, b:2,\r\n", "'a:1,b:2'", "a:1 b:2"}) {
    const Cluster cluster = Cluster::from_flags("p:3,[::1]:4", workers, "Worker ", 1);
    CHECK((cluster.size() == 2 && cluster.rank() == 1 && cluster.addresses()[1].to_string() == "b:2"));
    CHECK(lockstep::detail::roster_of(cluster).servers.at(1).host == "::1");
  }
  CHECK(Cluster::from_flags("", "a:1", "chief", 0).is_chief());
  CHECK(Cluster::from_flags("p:3", "a:1", "ps", 0).role() == Role::parameter_server);
  CHECK(Cluster::from_flags("p:3", "a:1", "evaluator", 0).role() == Role::evaluator);

  const auto check_refused = [](const char* servers, const char* workers, const char* name, int id, const char* words) {
    CHECK_THROWS_WITH_AS(static_cast<void>(Cluster::from_flags(servers, workers, name, id)), doctest::Contains(words),
                         lockstep::ConfigError);
  };
  check_refused("p:3", "", "ps", 0, "worker_hosts lists 0 workers");
  check_refused("p", "a:1", "ps", 0, "ps_hosts[0]");
  check_refused("a:1", "a:1", "ps", 0, "worker_hosts[0] and ps_hosts[0] are both a:1");
  check_refused("p:3", "a:1", "worker", 1, "task_id is 1, but worker_hosts lists 1 task");
  check_refused("p:3", "a:1", "ps", -1, "task_id is -1");
  check_refused("p:3", "a:1,b:1", "chief", 1, "the chief is worker 0");
  check_refused("p:3", "a:1", "", 0, "job_name is");
}

TEST_CASE("text as people type it gives the clean result") {
  const std::string clean = config(kTwoWorkers);
  for (const std::string& json : {
           "\xEF\xBB\xBF" + clean,
           " \t" + clean + "\r\n",
           "'" + clean + "'\r\n",
           "\xEF\xBB\xBF\"" + clean + "\"",
           config("\r\n  {\"worker\":\r\n  [\"a:1\",\r\n  \"b:2\"]}"),
           config("\\\n {\"worker\": \\ \r\n [\"a:\\\n1\", \"b:2\"]}"),
           config("\xC2\xA0{\"worker\":\xE2\x80\x8B[\"a:1\xC2\xA0\", \"b:2\"]}"),
           config(R"({" Worker ": ["grpc://A:1", " B:2 "]})", R"({"TYPE": "WORKER ", "Index": 1})"),
           std::string{R"("{\"cluster\":{\"worker\":[\"a:1\",\"b:2\"]},\"task\":{\"type\":\"worker\",\"index\":1}}")"},
           R"({"job": {"args": ["c:\\", "say \"hi\"", null, true, 0.5], "n": 1, "N": 2}, )" + clean.substr(1),
           with_index(R"("1")"),
           with_index(R"(" 1.0 ")"),
           with_index("1.00"),
           with_index("1e0"),
       }) {
    CAPTURE(json);
    CHECK(describe_tf_config(json) == "1 of 2: a:1 b:2");
  }
}

TEST_CASE("a repeated key is never settled in silence") {
  check_refused(config(R"({"worker": ["a:1"], "worker": ["b:2"]})"), R"(cluster has the key "worker" twice)");
  check_refused(with_index(R"(0, "Index": 1)"), R"(task has the key "Index" twice)");
  check_refused(config(kTwoWorkers, R"({}, "task": {})"), R"(TF_CONFIG has the key "task" twice)");
  check_refused(config(R"({"worker": {"1": "a:1", "01": "b:2"}})"), "cluster.worker has the index 1 twice");
  check_refused(config(R"({"chief": ["a:1"], "master": ["b:2"]})"), "cluster.chief and cluster.master name the same");
}

TEST_CASE("what TensorFlow runs alone under is a cluster of one, unless more was meant") {
  for (const char* json : {"{}", R"({"cluster": {}})", R"({"environment": "cloud"})", R"({"cluster": {}, "task": {}})",
                           R"({"task": {"type": "chief", "index": 0, "trial": "3"}, "job": {"args": []}})",
                           R"({"cluster": {}, "task": {"type": "worker", "index": "0"}})"}) {
    CAPTURE(json);
    CHECK(describe_tf_config(json) == "0 of 1:");
  }
  check_refused(config("{}"), "lists 0 workers");
  for (const char* json : {R"({"task": {"type": "worker", "index": 1}})", R"({"task": {"type": "ps", "index": 0}})",
                           R"({"clsuter": {"worker": ["a:1", "b:2"]}})", R"({"worker": ["a:1", "b:2"]})"}) {
    check_refused(json, R"(has no "cluster")");
  }
}

TEST_CASE("a misspelled or missing part is an error, not a smaller cluster") {
  check_refused(config(R"({"chief": ["a:1"], "workers": ["b:2"]})", R"({"type": "chief", "index": 0})"),
                R"(cluster has the job "workers", but the jobs are worker, chief,)");
  check_refused(config(kTwoWorkers, R"({"type": "wroker", "index": 0})"), R"(task.type is "wroker", but the jobs)");
  check_refused(R"({"clusters": {}, "tasks": {}})", R"(has no "cluster", only "clusters", "tasks"; add one)");
  check_refused(R"({"cluster": {"worker": ["a:1"]}})", R"(has no "task")");
  check_refused(R"({"sparseCluster": {"worker": {"1": "a:1"}}, "task": {}})", "turn off enableDynamicWorker");
  check_refused(config(kTwoWorkers, "{}"), R"(task has no "type"; add one)");
  check_refused(config(R"({"ps": ["a:1"]})"), "lists 0 workers");
  check_refused(config(R"({"worker": ["a:1", "b:2"], "ps": ["b:2"]})"), "worker[1] and cluster.ps[0] are both b:2");
}

TEST_CASE("a value of the wrong kind is named") {
  check_refused("[]", "TF_CONFIG is a list, but must be an object");
  check_refused(config("null"), "cluster is null, but must be an object");
  check_refused(config(kTwoWorkers, "1"), "task is 1, but must be an object");
  check_refused(config(R"({"worker": ["a:1", 2222]})"), "cluster.worker[1] is 2222, but must be a string");
  check_refused(config(R"({"worker": {"x": "a:1"}})"), R"(cluster.worker has the key "x", but an index is)");
  check_refused(config(kTwoWorkers, R"({"type": 0, "index": 0})"), "task.type is 0, but must be a job");
  for (const std::string index : {"0.5", "true", "null", "1e30", "18446744073709551615", R"("")"}) {
    check_refused(with_index(index), "task.index is " + index + ", but an index is a whole number");
  }
  check_refused(with_index("[0]"), "task.index is a list");
  check_refused(with_index("4294967297"), "has no such entry: it lists 2 tasks, from index 0 to 1");
}

TEST_CASE("malformed JSON gets the place and the likely fix") {
  check_mistake(R"({"a": ["x" "y^"]})", "A comma is missing before this string");
  check_mistake(R"({"a": 1 "b^": 2})", "A comma is missing before this string");
  check_mistake(R"('{"a": 1 "b^": 2}')", "A comma is missing before this string");
  check_mistake(R"({"a": ["x", ^]})", "Remove the trailing comma");
  check_mistake(R"({^'a': 1})", "JSON needs double quotes, not single ones");
  check_mistake("{^cluster: {worker: [a:1]}}", "It has no double quotes, so the shell probably removed them");
  check_mistake(R"({"a": ^$RANK})", "A variable was not expanded");
  // The rest is in the parser's own words.
  check_mistake(R"({"a" ^1})", "unexpected number literal; expected ':'\n");
  check_mistake(R"({"a" "b^"})", "unexpected string literal; expected ':'\n");
  check_mistake(R"({"a": [1^})", "unexpected '}'; expected ']'\n");
  check_mistake(R"({"a": {"b": [1^)", "unexpected end of input; expected ']'\n");
  check_mistake(R"({"a": "xy^)", "invalid string: missing closing quote\n");
  check_mistake(R"({"a": "c:\^data"})", "invalid string: forbidden character after backslash\n");
  check_mistake(R"({"a": 1}^, "b": 2})", "unexpected ','; expected end of input\n");
  check_mistake(R"({"a": 1e99^9})", "number overflow");
  check_mistake("{^\xE2\x80\x9Ctask\xE2\x80\x9D: 1}", "invalid literal");
  check_mistake("^/etc/cluster.json", "invalid literal\n");
  CHECK(describe_tf_config('"' + std::string(100000, 'x')).size() < 300);
  check_refused(config(kTwoWorkers) + '\0' + "more", "holds a zero byte");
}

TEST_CASE("the caret stands under the mistake, counted in characters, on the line that the user sees") {
  CHECK(describe_tf_config("{\\\n\"a\": 1,\r\n\t\"\xC3\xA9\": 2 \"b\": 3\r\n}") ==
        "lockstep: TF_CONFIG is not valid JSON at line 3, column 11: unexpected string literal; expected '}'. A comma "
        "is missing before this string\n"
        "   \"\xC3\xA9\": 2 \"b\": 3\n"
        "            ^");
  const std::string padding(100, ' ');
  CHECK(describe_tf_config("[" + padding + "1 2" + padding + "]") ==
        "lockstep: TF_CONFIG is not valid JSON at line 1, column 104: unexpected number literal; expected ']'\n  ..." +
            std::string(38, ' ') + "1 2" + std::string(39, ' ') + "...\n" + std::string(45, ' ') + "^");
}

TEST_CASE("no cut or slip of one character escapes as anything but a ConfigError about TF_CONFIG") {
  const std::string clean = config(kTwoWorkers);
  for (std::size_t at = 1; at < clean.size(); ++at) {
    check_refused(clean.substr(0, at), "is not valid JSON");
    for (const char* slip : {"", "\"", "\\", ",", ":", "}", "]", "{", "\n", "\xFF"}) {
      const std::string outcome = describe_tf_config(std::string{clean}.replace(at, 1, slip));
      CAPTURE(outcome);
      CHECK((outcome == "1 of 2: a:1 b:2" || outcome.starts_with("lockstep: TF_CONFIG")));
    }
  }
}

TEST_CASE("the limits on workers, length and nesting are exact") {
  std::string workers = R"("worker": ["a:1")";
  for (int port = 2; port <= 4096; ++port) workers += ",\"a:" + std::to_string(port) + "\"";
  CHECK(Cluster::from_tf_config(config("{" + workers + R"(], "ps": ["p:1"]})")).size() == 4096);
  check_refused(config("{" + workers + R"(], "chief": ["c:1"]})"), "lists 4097 workers, but a cluster has 1 to 4096");
  check_refused(config("{" + workers + R"(, "b:1"]})"), "cluster.worker lists 4097 tasks, but the limit is 4096");

  std::string padded = config(kTwoWorkers);
  padded.resize(1048576, ' ');
  CHECK(describe_tf_config(padded) == "1 of 2: a:1 b:2");
  check_refused(padded + " ", "is 1048577 bytes long, but the limit is 1048576");

  const auto nested = [](std::size_t depth) {
    return R"({"x": )" + std::string(depth - 1, '[') + std::string(depth - 1, ']') + "," +
           config(kTwoWorkers).substr(1);
  };
  CHECK(describe_tf_config(nested(32)) == "1 of 2: a:1 b:2");
  check_refused(nested(33), "nests brackets more than 32 deep");
  check_refused(std::string(100000, '['), "nests brackets more than 32 deep");
}
