#include <lockstep/lockstep.hpp>  // and nothing else
