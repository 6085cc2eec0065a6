#include "common/cpu_threads.h"
#include "common/kernels.h"
#include "wave/overlap.h"

namespace lwot::LWOT_BACKEND {

void run(const Context& context, const OverlapProblem& problem) {
  const Index points = problem.elements * kPoints * kPoints;
  const Index scratch_size = problem.transducers * kOverlapScratch * kLanes;
  const double work = 200.0 * problem.cases * points * problem.transducers * problem.frequencies;
  const int threads = useful_threads(context, work);
  float* scratch = context.allocate(threads * scratch_size);
  in_parallel(threads, [&](Thread thread) {
    const Range mine = thread.share(problem.cases);
    for (Index point = mine.begin * points; point < mine.end * points; ++point) {
      if (problem.areas[point] == 0) continue;
      const OverlapPoint own(problem, point, kLanes);
      each_vector(problem.frequencies, [&](Index frequency, auto lanes) {
        own.add(frequency, lanes, scratch + thread.rank * scratch_size);
      });
    }
  });
}

}  // namespace lwot::LWOT_BACKEND
