// A trainer in C, which is valid C++17 too. It fits y = 3x + 2.
//   c_trainer [single|mirror|multi]
#include <stdio.h>

#include "shim.h"

enum { kExamples = 1000, kWeights = 2, kSteps = 50 };

static int train(struct lockstep_replica* replica, void* context) {
  (void)context;
  const int rank = lockstep_rank(replica);
  const int size = lockstep_size(replica);
  float weights[kWeights] = {(float)rank, (float)rank};  // the slope and the offset; they differ, as random ones would
  if (lockstep_broadcast(replica, weights, kWeights) != 0) return 1;

  for (int step = 0; step < kSteps; ++step) {
    float gradients[kWeights] = {0, 0};
    for (int example = rank; example < kExamples; example += size) {
      const float x = (2.0F * (float)example / (float)kExamples) - 1;
      const float error = ((weights[0] * x) + weights[1]) - ((3 * x) + 2);
      gradients[0] += error * x;
      gradients[1] += error;
    }
    if (lockstep_all_reduce(replica, gradients, kWeights) != 0) return 1;
    for (int weight = 0; weight < kWeights; ++weight) weights[weight] -= gradients[weight] / (float)kExamples;
  }
  printf("replica %d of %d: y = %.3f x + %.3f\n", rank, size, (double)weights[0], (double)weights[1]);
  return 0;
}

int main(int argc, char** argv) { return lockstep_run(argc > 1 ? argv[1] : "multi", train, NULL); }
