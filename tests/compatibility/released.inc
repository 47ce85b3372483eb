// One translation unit for both, since reading the library takes most of the time.
#include "headers-7e1f26e.inc"
#include "manual-7e1f26e.inc"
