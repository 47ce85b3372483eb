// lockstep-run: starts the workers of a job, here or over ssh, and watches them. See docs/launcher.md.
#include <lockstep/launch/launcher.hpp>

// NOLINTNEXTLINE(bugprone-exception-escape): only if there is no memory for the arguments
int main(int argc, char** argv) { return lockstep::detail::launcher::run_launcher({argv + 1, argv + argc}); }
