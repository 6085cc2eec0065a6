#include "common/gpu.h"
#include "common/kernels.h"
#include "optim/adam.h"
#include "optim/gpu_steps.h"

namespace lwot::gpu {
namespace {

struct Project {
  float* weights;

  LWOT_KERNEL void operator()(Index i) const { weights[i] = nonnegative(weights[i]); }
};

struct Adam : AdamProblem {
  LWOT_KERNEL void operator()(Index i) const {
    const Index model = i / size;
    float* first = state.moments + model * size + i;
    AdamStep(options, rates[model], state.steps[model] + 1)
        .apply(OneLane{}, gradient[i], state.weights + i, first, first + size,
               i - model * size >= convex_start);
  }
};

}  // namespace

void run(const Context& context, const ProjectProblem& problem) {
  launch_each(context, problem.size, Project{problem.weights});
}

void run(const Context& context, const AdamProblem& problem) {
  launch_each(context, problem.models * problem.size, Adam{problem});
  launch_each(context, problem.models, CountSteps{problem.state.steps, 1});
}

}  // namespace lwot::gpu
