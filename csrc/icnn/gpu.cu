// The device of schedule.h on the GPU. A block takes its rows through every layer and pass in shared memory,
// for all the models in one launch. So a step of Algorithm 1 is two launches, or three with slices. A network
// too large for that takes the whole GPU for each product, with its tape in global memory.
#include "common/kernels.h"
#include "icnn/gpu_resident.h"
#include "icnn/schedule.h"
#include "optim/gpu_steps.h"

namespace lwot::gpu {
namespace {

constexpr int kMostRows = 32;  // of a resident block
// These come from counts of work and traffic. They have not been tuned on a GPU.
constexpr Index kLargeNetwork = 256 << 10;  // weights
constexpr Index kWavesInChunk = 2;
constexpr Index kSliceRows = 256, kPatchesEach = 3;  // at least; and for each multiprocessor
static_assert(kMostLayers + 1 <= BlockProduct::kMostTerms);

template <class Job>
struct GridKernel : Block<kBlock, 2> {
  Job job;
  RowSpan span;
  int blocks;

  LWOT_KERNEL void operator()(Index block) const {
    GridTeam team{{{int(block), blocks}}};
    job(team, span);
  }
};

template <class Job>
struct PatchKernel : Block<kBlock, 2> {
  Job job;
  unsigned patches, slices;
  int bits;

  LWOT_KERNEL void operator()(Index block) const {
    const unsigned part = unsigned(block) / patches;
    BlockTeam team;
    job(team, part / slices, part % slices, find_patch(job.shape, unsigned(block) % patches, bits));
  }
};

struct Device {
  const Context& context;
  const IcnnShape& shape;
  Index models, processors, limit;
  bool resident = false;
  int patch_bits = 0;  // the logarithm of a patch's side

  template <int kRows, bool whole>
  void launch_resident(const Program& program, Chunk chunk) {
    const unsigned spans = unsigned(ceil_div(chunk.count, kRows));
    const Index blocks = models * spans, floats = resident_floats(kRows, program.stride);
    if (program.descent_steps >= 0) {
      launch(context, blocks,
             ResidentKernel<kRows, whole, true>{{}, chunk.first, chunk.count, spans, program}, floats);
    } else {
      launch(context, blocks,
             ResidentKernel<kRows, whole, false>{{}, chunk.first, chunk.count, spans, program}, floats);
    }
  }

  template <bool whole>
  void launch_resident(const Program& program, Chunk chunk) {
    const int rows = rows_each(program.stride, chunk.count);
    if (rows == kFewRows) return launch_resident<kFewRows, whole>(program, chunk);
    if (rows == 8) return launch_resident<8, whole>(program, chunk);
    if (rows == 16) return launch_resident<16, whole>(program, chunk);
    launch_resident<kMostRows, whole>(program, chunk);
  }

  bool fits(int rows, Index stride) const {
    return resident_floats(rows, stride) + kResidentScalars <= limit;
  }

  // The fewest rows for each block that make a single wave of blocks, as far as they fit. Blocks with very
  // few are bound by reading the weights, and the cache can feed only half of the GPU at that rate.
  int rows_each(Index stride, Index rows) const {
    if (rows <= kFewRows || models * ceil_div(rows, kFewRows) <= processors / 2) return kFewRows;
    int each = kTileRows;
    while (each < kMostRows && each < rows && fits(2 * each, stride) &&
           models * ceil_div(rows, each) > processors) {
      each *= 2;
    }
    return each;
  }

  template <class Job>
  void for_rows(const Job& job, Chunk chunk) {
    if (resident) {
      const Program program = program_of(job);
      return program.whole ? launch_resident<true>(program, chunk) : launch_resident<false>(program, chunk);
    }
    // Two blocks' shared memory does not fit on Turing.
    const int blocks = int(processors * (limit >= 24 << 10 ? 2 : 1));
    for (Index model = 0; model < models; ++model)
      launch_together(context, blocks, GridKernel<Job>{{}, job, chunk.part(model, 0, 1), blocks});
  }

  template <class Job>
  void for_patches(const Job& job, Index slices) {
    // A total only adds, so each of its threads gets one entry.
    const int bits = std::is_same_v<Job, TotalJob<decltype(job.sink)>> ? 4 : patch_bits;
    const Index patches = patch_count(shape, bits);
    launch(context, models * slices * patches,
           PatchKernel<Job>{{}, job, unsigned(patches), unsigned(slices), bits});
  }

  void wait() {}  // a stream runs its launches in order
};

template <class Problem>
void run_models(const Context& context, const Problem& problem) {
  const IcnnShape& shape = problem.shape;
  const Index models = problem.models, rows = most_rows(problem);
  Device device{context, shape, models, multiprocessors(context), shared_limit(context)};
  const Needs needs = needs_of(problem);
  const Index stride = RowLayout(shape, needs).stride;
  // Every resident block reads all the weights, which for a large network only many rows repay.
  const bool large = shape.size > kLargeNetwork * smaller(models, 8);
  device.resident = Program::can_hold(shape) && device.fits(kTileRows, stride) &&
                    (!large || device.rows_each(stride, rows) == kMostRows);
  if (device.resident && !needs.tape) return schedule(device, problem, plan_workspace(problem, rows, 1));

  // A chunk is a few waves of blocks, unless its tapes would pass 512 MiB.
  constexpr Index kTapeFloats = Index(1) << 27;
  const Index wanted = smaller(kWavesInChunk * kMostRows * device.processors,
                               kTapeFloats / TapeLayout(shape, 1).size(kAdjoint));
  const Index chunk = larger(kMostRows, wanted / models / kMostRows * kMostRows);

  // Small patches spread a small gradient over the GPU; large ones read the tape fewer times.
  const Index depth = smaller(chunk, rows);
  const bool plenty = ceil_div(depth, kSliceRows) * models * patch_count(shape, 6) >= 2 * device.processors;
  device.patch_bits = plenty ? 6 : 5;
  const Index patches = models * patch_count(shape, device.patch_bits);
  const Index slices = larger(1, smaller(depth / kSliceRows, kPatchesEach * device.processors / patches));

  Workspace workspace = plan_workspace(problem, chunk, slices);
  workspace.data = context.allocate(models * workspace.size);
  schedule(device, problem, workspace);
}

struct CountBothSteps {
  CountSteps psi, phi;

  LWOT_KERNEL void operator()(Index model) const {
    psi(model);
    phi(model);
  }
};

}  // namespace

void run(const Context& context, const IcnnProblem& problem) { run_models(context, problem); }

void run(const Context& context, const InvertProblem& problem) { run_models(context, problem); }

void run(const Context& context, const MinimaxProblem& problem) {
  run_models(context, problem);
  const auto counter = [&](const Potential& potential) {
    return CountSteps{potential.state.steps, problem.iterations * potential.steps};
  };
  launch_each(context, problem.models, CountBothSteps{counter(problem.psi), counter(problem.phi)});
}

}  // namespace lwot::gpu
