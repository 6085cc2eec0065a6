// The device of schedule.h on the GPU: a launch for each job, over all the models at once. A block takes
// its rows through every layer and pass, so a step of Algorithm 1 is two launches, or three with slices.
#include "common/gpu_team.h"
#include "common/kernels.h"
#include "icnn/schedule.h"
#include "optim/gpu_steps.h"

namespace lwot::gpu {
namespace {

template <class Team, class Job>
struct RowsKernel {
  Job job;
  Index first, count;

  LWOT_KERNEL void operator()(Index block) const {
    const Index spans = ceil_div(count, Team::kMostRows), slot = block % spans * Team::kMostRows;
    Team team;
    job(team, RowSpan{block / spans, first + slot, slot, smaller(Team::kMostRows, count - slot)});
  }
};

template <class Job>
struct PatchKernel {
  Job job;
  Index patches, slices;

  LWOT_KERNEL void operator()(Index block) const {
    static_assert(Patch::kSide <= TiledTeam::kMostRows);
    TiledTeam team;
    job(team, block / patches / slices, block / patches % slices, find_patch(job.shape, block % patches));
  }
};

struct Device {
  const Context& context;
  Index models, patches, processors;

  template <class Team, class Job>
  void launch_rows(const Job& job, Index first, Index count) {
    launch(context, models * ceil_div(count, Team::kMostRows), RowsKernel<Team, Job>{job, first, count});
  }

  // The tallest team that still gives most multiprocessors a block.
  template <class Job>
  void for_rows(const Job& job, Chunk chunk) {
    const Index first = chunk.first, count = chunk.count, each = models * count / processors;
    if (each >= 32 && count >= 32) return launch_rows<TiledTeam>(job, first, count);
    if (each >= 4 && count >= 4) return launch_rows<ThinTeam<8>>(job, first, count);
    launch_rows<ThinTeam<2>>(job, first, count);
  }

  template <class Job>
  void for_patches(const Job& job, Index slices) {
    launch(context, models * slices * patches, PatchKernel<Job>{job, patches, slices});
  }

  void wait() {}  // a stream runs its launches in order
};

template <class Problem>
void run_models(const Context& context, const Problem& problem) {
  Device device{context, problem.models, patch_count(problem.shape), multiprocessors(context)};
  // Two tiled blocks for each multiprocessor, unless their tapes would pass 512 MiB.
  constexpr Index kTapeFloats = Index(1) << 27, kSliceRows = 64;
  const Index wanted = smaller(2 * TiledTeam::kMostRows * device.processors,
                               kTapeFloats / TapeLayout(problem.shape, 1).size(kAdjoint));
  const Index chunk = round_up(larger(1, wanted / problem.models), TiledTeam::kMostRows);
  const Index slices = larger(1, smaller(smaller(chunk, most_rows(problem)) / kSliceRows,
                                         ceil_div(8 * device.processors, problem.models * device.patches)));
  Workspace workspace = plan_workspace(problem, chunk, slices);
  workspace.data = context.allocate(problem.models * workspace.size);
  schedule(device, problem, workspace);
}

}  // namespace

void run(const Context& context, const IcnnProblem& problem) { run_models(context, problem); }

void run(const Context& context, const InvertProblem& problem) { run_models(context, problem); }

void run(const Context& context, const MinimaxProblem& problem) {
  run_models(context, problem);
  for (const Potential& potential : {problem.psi, problem.phi}) {
    launch_each(context, problem.models,
                CountSteps{potential.state.steps, problem.iterations * potential.steps});
  }
}

}  // namespace lwot::gpu
