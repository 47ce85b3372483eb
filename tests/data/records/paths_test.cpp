#include <doctest/doctest.h>
#include <sys/inotify.h>
#include <sys/stat.h>
#include <sys/wait.h>
#include <unistd.h>

#include <array>
#include <cstddef>
#include <filesystem>
#include <initializer_list>
#include <lockstep/base/file.hpp>
#include <lockstep/data/detail/records/file_list.hpp>
#include <lockstep/data/paths.hpp>
#include <optional>
#include <ranges>
#include <string>
#include <string_view>
#include <thread>
#include <type_traits>
#include <utility>
#include <vector>

#include "support/scratch.hpp"

namespace paths_test {
namespace {

using lockstep::DataError;
using lockstep::Paths;
using Names = std::vector<std::string>;

static_assert(!std::is_convertible_v<int, Paths> && !std::is_convertible_v<std::nullptr_t, Paths> &&
              !std::is_convertible_v<std::vector<char>, Paths>);

Names expanded(const Paths& paths) { return paths.expand(); }

/// A scratch folder with empty files in it, which patterns and answers are relative to.
class Tree : public lockstep::test::Scratch {
 public:
  Tree(std::initializer_list<const char*> names) {
    for (const char* name : names) {
      std::filesystem::create_directories(std::filesystem::path{path(name)}.parent_path());
      write(name, "");
    }
  }

  /// The matches, with a space after each; or else the error. Both leave out the folder's own path.
  [[nodiscard]] std::string operator()(std::initializer_list<const char*> patterns) const {
    Names entries;
    for (const char* pattern : patterns) entries.push_back(path(pattern));
    std::string answer;
    try {
      for (const std::string& file : expanded(entries)) answer += file + " ";
    } catch (const DataError& error) {
      answer = lockstep::detail::cause_of(error);
    }
    const std::string prefix = path("");
    for (std::size_t at = 0; (at = answer.find(prefix, at)) != std::string::npos;) answer.erase(at, prefix.size());
    return answer;
  }
};

/// What `tree` answers to a user without root's right to read everything.
std::string unprivileged(const Tree& tree, const char* pattern) {
  std::array<int, 2> ends{};
  REQUIRE(::pipe(ends.data()) == 0);
  const lockstep::detail::File reading{ends[0]};
  const lockstep::detail::File writing{ends[1]};
  const pid_t child = ::fork();
  REQUIRE(child >= 0);
  if (child == 0) {
    const std::string answer = ::geteuid() != 0 || ::seteuid(65534) == 0 ? tree({pattern}) : "cannot leave root";
    ::_exit(::write(writing.get(), answer.data(), answer.size()) > 0 ? 0 : 1);
  }
  int status = -1;
  REQUIRE(::waitpid(child, &status, 0) == child);
  REQUIRE(status == 0);
  std::array<char, 1024> answer{};
  REQUIRE(::read(reading.get(), answer.data(), answer.size() - 1) > 0);
  return answer.data();
}

TEST_CASE("Paths come from strings, paths, braced lists and ranges") {
  const Tree tree{"a", "b"};
  const std::string a = tree.path("a");
  const std::string b = tree.path("b");
  CHECK(expanded(a) == Names{a});
  CHECK(expanded(a.c_str()) == Names{a});
  CHECK(expanded(std::string_view{a + "beyond the view"}.substr(0, a.size())) == Names{a});
  CHECK(expanded(std::filesystem::path{a}) == Names{a});  // and not the range of its parts
  CHECK(expanded("/dev/null") == Names{"/dev/null"});

  const Names both{b, a};
  CHECK(expanded({b.c_str(), a.c_str()}) == both);
  CHECK(expanded({{b.c_str(), a.c_str()}}) == both);  // and not a string between two pointers
  CHECK(expanded({std::string_view{b}, std::filesystem::path{a}}) == both);
  CHECK(expanded(both) == both);
  CHECK(expanded(std::array<std::filesystem::path, 2>{b, a}) == both);
  CHECK(expanded(both | std::views::filter([&](const std::string& name) { return name == a; })) == Names{a});
}

TEST_CASE("entries keep their order, and a pattern's matches are in byte order") {
  const Tree tree{"x-b", "x-\xc3\xa9", "x-B", "x-10", "x-9", "x-a", ".hidden", "y", "d/1", "d-2/1", "e/2"};
  CHECK(tree({"y", "x-*"}) == "y x-10 x-9 x-B x-a x-b x-\xc3\xa9 ");
  CHECK(tree({"x-[ab]", "x-1?"}) == "x-a x-b x-10 ");
  CHECK(tree({"*/1"}) == "d-2/1 d/1 ");
  CHECK(tree({"*/*"}) == "d-2/1 d/1 e/2 ");
  CHECK(tree({".*"}) == ".hidden ");
  CHECK(tree({"*hidden"}) == R"(no file matches "*hidden")");
}

TEST_CASE("the name of an existing file or folder is taken literally") {
  const Tree tree{"a[1]", "a1", "b?", "bc", "{c,d}", "c", "d", "run[2]{x,y}/p", "run[2]{x,y}/q", "run2x/r", "e\\f"};
  CHECK(tree({"a[1]", "b?", "{c,d}", "e\\f"}) == "a[1] b? {c,d} e\\f ");
  CHECK(tree({"run[2]{x,y}/*"}) == "run[2]{x,y}/p run[2]{x,y}/q ");
  CHECK(tree({"run*/{q,r}"}) == "run[2]{x,y}/q run2x/r ");
  CHECK(tree({"a\\[*", "\\{c,d}"}) == "a[1] {c,d} ");
}

TEST_CASE("braces give each choice in turn, and each must exist") {
  const Tree tree{"a1", "a2", "b1", "b2", "s08", "s09", "s10", "s9", "{x}1", "{y1"};
  CHECK(tree({"{b,a}{2,1}"}) == "b2 b1 a2 a1 ");
  CHECK(tree({"{b*,a{1,2}}"}) == "b1 b2 a1 a2 ");
  CHECK(tree({"s{,0}9"}) == "s9 s09 ");
  CHECK(tree({"s{08..10}"}) == "s08 s09 s10 ");
  CHECK(tree({"s{10..9}"}) == "s10 s9 ");
  CHECK(tree({"{x}*", "{y*"}) == "{x}1 {y1 ");
  CHECK(tree({"s{08..11}"}) == R"(cannot read "s11": No such file or directory)");
  CHECK(tree({"{a,c}*"}) == R"(no file matches "c*")");
  CHECK(tree({"s{1..x}"}) == R"(cannot read "s{1..x}": No such file or directory)");
}

TEST_CASE("a set of shards can be named as in TensorFlow") {
  const Tree tree{"t-00000-of-00002",   "t-00001-of-00002", "t-00000-of-00001.gz", "t-00001-of-00002.index",
                  "t-2-00000-of-00001", "d/u-0-of-2.rec",   "d/u-1-of-2.rec",      "me@2"};
  for (const char* both : {"t@2", "t@00002", "t@*", R"(t-?????-of-00002)", "t-*-of-00002"}) {
    CHECK(tree({both}) == "t-00000-of-00002 t-00001-of-00002 ");
  }
  CHECK(tree({"t@1.gz"}) == "t-00000-of-00001.gz ");
  CHECK(tree({"*/u@2.rec"}) == "d/u-0-of-2.rec d/u-1-of-2.rec ");
  CHECK(tree({"me@2"}) == "me@2 ");
  CHECK(tree({"me@*"}) == "me@2 ");
  CHECK(tree({"t@3"}) == R"(cannot read "t@3": No such file or directory)");
  CHECK(tree({"v@*"}) == R"(no file matches "v@*")");
}

TEST_CASE("a set of shards must be complete, as far as it is asked for") {
  const Tree tree{"t-00000-of-00005.rec", "t-00001-of-00005.rec", "t-00003-of-00005.rec"};
  const std::string lack = R"(a set of 5 shards is not complete: it lacks "t-00002-of-00005.rec" and 1 more. )";
  for (const char* all : {"*", "t-*.rec", "t@5.rec", "t@*.rec"}) CHECK(tree({all}).starts_with(lack));
  CHECK(tree({"t-00000-of-00005.rec", "t-00001-of-00005.rec"}).starts_with(lack));  // as a shell would give them
  CHECK(tree({"t-0000[0-2]*"}).find(R"(lacks "t-00002-of-00005.rec". )") != std::string::npos);

  CHECK(tree({"t-00003-of-00005.rec"}) == "t-00003-of-00005.rec ");
  for (const char* part : {"t-0000[01]*", "t-{00000..00001}-of-00005.rec"}) {
    CHECK(tree({part}) == "t-00000-of-00005.rec t-00001-of-00005.rec ");
  }
  CHECK(expanded({Paths{tree.path("*")}.allow_missing_shards()}).size() == 3);

  for (const char* name : {"t-00002-of-00005.rec", "t-00004-of-00005.rec"}) tree.write(name, "");
  CHECK(tree({"t-00004-of-00005.rec", "t-00001-of-00005.rec"}) == "t-00004-of-00005.rec t-00001-of-00005.rec ");
  tree.write("t-00000-of-00001.rec", "");
  CHECK(tree({"t-*"}).starts_with(R"("t-*" matches shards of two sets, "t-00000-of-00001.rec" and "t-00000-of-00005)"));
  CHECK(expanded({tree.path("t@1.rec"), tree.path("t@5.rec")}).size() == 6);
}

TEST_CASE("shards may count from 1, carry a hash, or be spread over folders") {
  const Tree tree{"m-1-of-2",   "m-2-of-2",   "h.0-of-2-ab.pq", "h.1-of-2-cd.pq", "x/s_0_of_2",
                  "y/s_1_of_2", "x/e-0-of-2", "x/e-1-of-2",     "y/e-0-of-2",     "n-1-of-2"};
  CHECK(tree({"m*", "h*", "*/s*"}) == "m-1-of-2 m-2-of-2 h.0-of-2-ab.pq h.1-of-2-cd.pq x/s_0_of_2 y/s_1_of_2 ");
  CHECK(tree({"x/s*"}).find(R"(lacks "x/s_1_of_2")") != std::string::npos);
  CHECK(tree({"*/e*"}).find(R"(lacks "y/e-1-of-2")") != std::string::npos);
  CHECK(tree({"n*"}).find(R"(lacks "n-0-of-2" (or, if it counts from 1, "n-2-of-2"))") != std::string::npos);
}

TEST_CASE("a leading tilde is the home folder") {
  const Tree tree{"home[1]/a", "home[1]/b"};
  lockstep::detail::FileList files{
      [&](const char* name) { return tree.path(std::string{name} == "HOME" ? "home[1]" : "?"); }};
  files.add("~/*");
  CHECK(std::move(files).take() == Names{tree.path("home[1]/a"), tree.path("home[1]/b")});

  lockstep::detail::FileList homeless{[](const char* /*name*/) { return std::nullopt; }};
  CHECK_THROWS_WITH_AS(homeless.add("~/a"), R"(lockstep: cannot find "~/a": HOME is not set)", DataError);
}

TEST_CASE("what is not a file is refused by name") {
  const Tree tree{"d/a", "f"};
  std::filesystem::create_symlink("gone", tree.path("link"));
  CHECK(tree({"f", "g"}) == R"(cannot read "g": No such file or directory)");
  CHECK(tree({"l*"}) == R"(cannot read "link": No such file or directory (it is a broken link))");
  CHECK(tree({"e/*"}) == R"(cannot search the folder "e/" for "e/*": No such file or directory)");
  CHECK(tree({"f/*"}) == R"(cannot search the folder "f/" for "f/*": Not a directory)");
  for (const char* folder : {"d", "d*"}) {
    CHECK(tree({folder}) == R"("d" is a folder, not a file. For the files in it, give "d/*")");
  }
  CHECK(tree({"d/"}) == R"("d/" is a folder, not a file. For the files in it, give "d/*")");
  const std::string long_name(200, 'n');
  CHECK(tree({long_name.c_str()}) == "cannot read \"" + long_name + "\": No such file or directory");

  using doctest::Contains;
  CHECK_THROWS_WITH_AS(expanded({}), "lockstep: the list of files is empty", DataError);
  CHECK_THROWS_WITH_AS(expanded(""), Contains{"a path is empty"}, DataError);
  CHECK_THROWS_WITH_AS(expanded(static_cast<const char*>(nullptr)), Contains{"a path is empty"}, DataError);
  CHECK_THROWS_WITH_AS(expanded(tree.path("f") + '\0'), Contains{"holds a zero byte"}, DataError);
  CHECK_THROWS_WITH_AS(expanded("gs://bucket/train-*"), Contains{"is a URL"}, DataError);
  const std::string note = "(the working folder is \"" + std::filesystem::current_path().string() + "\")";
  CHECK_THROWS_WITH_AS(expanded("no-such-shard"), Contains{note.c_str()}, DataError);
  CHECK_THROWS_WITH_AS(expanded("no-such-shard-*"), Contains{note.c_str()}, DataError);
}

TEST_CASE("a file that comes twice is refused, under whichever names") {
  const Tree tree{"a", "b"};
  std::filesystem::create_symlink("a", tree.path("soft"));
  std::filesystem::create_hard_link(tree.path("b"), tree.path("hard"));
  CHECK(tree({"?", "b"}) == R"(the file "b" comes twice, so its examples would be seen twice an epoch)");
  CHECK(tree({"a", "./a"}).starts_with(R"(the file "./a" comes twice (first as "a"))"));
  CHECK(tree({"a", "soft"}).starts_with(R"(the file "soft" comes twice (first as "a"))"));
  CHECK(tree({"hard", "b"}).starts_with(R"(the file "b" comes twice (first as "hard"))"));
  CHECK(tree({"soft", "hard"}) == "soft hard ");
}

TEST_CASE("an unreadable file or folder is an error, never passed over") {
  const Tree tree{"open/a", "shut/a", "secret"};
  const auto allow = [&](const char* name, mode_t mode) { REQUIRE(::chmod(tree.path(name).c_str(), mode) == 0); };
  for (const char* name : {"", "open", "open/a"}) allow(name, 0755);
  for (const char* name : {"shut", "secret"}) allow(name, 0);
  CHECK(unprivileged(tree, "open/*") == "open/a ");
  CHECK(unprivileged(tree, "secret") == R"(cannot read "secret": Permission denied)");
  CHECK(unprivileged(tree, "shut/a") == R"(cannot read "shut/a": Permission denied)");
  CHECK(unprivileged(tree, "*/*") == R"(cannot search the folder "shut/" for "*/*": Permission denied)");
  CHECK(unprivileged(tree, "*/a") == R"(cannot search the folder "shut/" for "*/a": Permission denied)");
  allow("shut", 0755);
}

TEST_CASE("a FIFO is listed without being opened") {
  const Tree tree{};
  REQUIRE(::mkfifo(tree.path("pipe").c_str(), 0600) == 0);
  const lockstep::detail::File watch{::inotify_init1(IN_NONBLOCK)};
  REQUIRE(::inotify_add_watch(watch.get(), tree.path("pipe").c_str(), IN_OPEN) >= 0);
  CHECK(tree({"p*"}) == "pipe ");
  std::array<char, 256> events{};
  CHECK(::read(watch.get(), events.data(), events.size()) == -1);
}

TEST_CASE("the number of files is limited") {
  const Tree tree{"a", "b", "c"};
  CHECK(tree({"{0..1048576}"}).starts_with(R"("{0..1048576}" makes more than 1048576 files)"));
  lockstep::detail::FileList files{lockstep::detail::process_environment, 2};
  files.add(tree.path("[ab]"));
  CHECK_THROWS_WITH_AS(files.add(tree.path("c")), doctest::Contains{"makes more than 2 files"}, DataError);
}

TEST_CASE("many threads expand patterns at once") {
  const Tree tree{"d/a", "d/b", "e/a"};
  std::array<std::string, 8> answers;
  {
    std::vector<std::jthread> threads;
    threads.reserve(answers.size());
    for (std::string& answer : answers) threads.emplace_back([&] { answer = tree({"*/{a,[b]}"}); });
  }
  for (const std::string& answer : answers) CHECK(answer == "d/a e/a d/b ");
}

}  // namespace
}  // namespace paths_test
