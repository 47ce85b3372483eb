// Needs both libraries that the component must bring.
#include <zlib.h>

#include <lockstep/data/detail/records/protobuf.hpp>

int main() { return zlibVersion() != nullptr ? 0 : 1; }
