// lockstep for a trainer in C, or in an older C++. Add a function for whatever else yours needs.
#pragma once

#include <stddef.h>

#ifdef __cplusplus
extern "C" {
#endif

struct lockstep_replica;

/// Calls `train` once for each replica of this process, all at once, under the strategy "single", "mirror" or "multi".
/// Returns 0 if all returned 0. Otherwise it prints the first cause to standard error, as do the other workers.
int lockstep_run(const char* strategy, int (*train)(struct lockstep_replica* replica, void* context), void* context);

/// This replica's number, from 0, and how many there are.
int lockstep_rank(const struct lockstep_replica* replica);
int lockstep_size(const struct lockstep_replica* replica);

/// Collectives, in place: the chief's values, and the sum. They return 0, or else `train` should return what they did.
int lockstep_broadcast(struct lockstep_replica* replica, float* values, size_t count);
int lockstep_all_reduce(struct lockstep_replica* replica, float* values, size_t count);

#ifdef __cplusplus
}
#endif
