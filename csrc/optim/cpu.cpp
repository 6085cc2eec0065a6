#include "common/cpu_threads.h"
#include "common/kernels.h"
#include "optim/adam.h"

namespace lwot::LWOT_BACKEND {
namespace {

// What one weight costs, in multiply-adds of a matrix product.
constexpr double kProjectCost = 8, kAdamCost = 24;

// A thread's share of `size` floats, in whole cache lines.
Range share_of_lines(Thread thread, Index size) {
  const Range lines = thread.share(ceil_div(size, kLine));
  return {lines.begin * kLine, smaller(lines.end * kLine, size)};
}

}  // namespace

void run(const Context& context, const ProjectProblem& problem) {
  in_parallel(useful_threads(context, kProjectCost * problem.size), [&](Thread thread) {
    const Range mine = share_of_lines(thread, problem.size);
    float* weights = problem.weights + mine.begin;
    each_vector(mine.end - mine.begin, [=](Index i, auto lanes) {
      // Few are negative after one step, and a line that is only read need not be written back.
      const Vector value = lanes.load(weights + i);
      if (any_sign_bit(value)) lanes.store(weights + i, nonnegative(value));
    });
  });
}

void run(const Context& context, const AdamProblem& problem) {
  const Index size = problem.size;
  in_parallel(useful_threads(context, kAdamCost * problem.models * size), [&](Thread thread) {
    const Range mine = share_of_lines(thread, size);
    for (Index model = 0; model < problem.models; ++model) {
      const AdamStep step(problem.options, problem.rates[model], problem.state.steps[model] + 1);
      const auto update = [&](Index begin, Index end, bool project) {
        const float* gradient = problem.gradient + model * size + begin;
        float* weights = problem.state.weights + model * size + begin;
        float* moments = problem.state.moments + 2 * model * size + begin;
        each_vector(end - begin, [=](Index i, auto lanes) {
          step.apply(lanes, lanes.load(gradient + i), weights + i, moments + i, moments + size + i, project);
        });
      };
      update(mine.begin, smaller(mine.end, problem.convex_start), false);
      update(larger(mine.begin, problem.convex_start), mine.end, true);
    }
  });
  for (Index model = 0; model < problem.models; ++model) ++problem.state.steps[model];
}

}  // namespace lwot::LWOT_BACKEND
