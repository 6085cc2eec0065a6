#include "common/gpu.h"
#include "common/kernels.h"
#include "wave/overlap.h"

namespace lwot::gpu {
namespace {

// A thread for each case and frequency, of the `count` from `first` on.
struct Overlap : OverlapProblem {
  Index first, count;
  float* scratch;

  LWOT_KERNEL void operator()(Index thread) const {
    const Index points = elements * kPoints * kPoints, own = (first + thread) / frequencies;
    for (Index point = own * points; point < (own + 1) * points; ++point) {
      if (areas[point] == 0) continue;
      OverlapPoint(*this, point, count).add((first + thread) % frequencies, OneLane{}, scratch + thread);
    }
  }
};

}  // namespace

void run(const Context& context, const OverlapProblem& problem) {
  const Index total = problem.cases * problem.frequencies;
  const Index at_once = smaller(total, 2 * kBlock * multiprocessors(context));
  float* scratch = context.allocate(at_once * problem.transducers * kOverlapScratch);
  for (Index first = 0; first < total; first += at_once) {
    const Index count = smaller(at_once, total - first);
    launch_each(context, count, Overlap{problem, first, count, scratch});
  }
}

}  // namespace lwot::gpu
