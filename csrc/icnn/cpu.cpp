// The device of schedule.h on the CPU. Every thread runs the whole schedule and takes its share of each job.
#include "common/cpu_team.h"
#include "common/cpu_thread_count.h"
#include "common/cpu_threads.h"
#include "common/kernels.h"
#include "icnn/schedule.h"

namespace lwot::LWOT_BACKEND {
namespace {

constexpr int kPatchBits = 6;  // 64 x 64

struct Device {
  const IcnnShape& shape;
  Index model;
  Thread thread;
  Team& team;

  template <class Job>
  void for_rows(const Job& job, Chunk chunk) {
    // A few rows through large matrices wait on memory, so the threads share the columns instead.
    if (job.workspace.slices == 1 && chunk.most <= 8 * thread.count && chunk.most <= Team::kMostRows &&
        shape.size >= 1 << 18) {
      team.member = thread;
      job(team, chunk.part(model, 0, 1));
      team.member = Thread{};
      return;
    }
    const RowSpan mine = chunk.part(model, thread.rank, thread.count);
    for (Index done = 0; done < mine.count; done += Team::kMostRows) {
      job(team,
          RowSpan{model, mine.first + done, mine.slot + done, smaller(Team::kMostRows, mine.count - done)});
    }
  }

  // With slices there is one for each thread. Without, a thread has the same patches at every step, so
  // that their moments stay in its cache.
  template <class Job>
  void for_patches(const Job& job, Index slices) {
    const Range mine = slices > 1 ? Range{0, shape.size} : thread.share(shape.size);
    Index done = 0;
    for (int m = 0; m < matrix_count(shape); ++m) {
      const Patch matrix = whole_matrix(shape, m);
      for (unsigned index = 0; index < matrix.count(kPatchBits); ++index) {
        const Patch patch = matrix.part(index, kPatchBits);
        const Index area = patch.rows * patch.columns, middle = done + area / 2;
        if (mine.begin <= middle && middle < mine.end) job(team, model, slices > 1 ? thread.rank : 0, patch);
        done += area;
      }
    }
  }

  void wait() { thread.wait_for_all(); }
};

// Enough rows to repay the packing of the weights, and few enough that a tape stays near the core and
// small beside the batch.
Index chunk_rows(const IcnnShape& shape, Index batch, int threads) {
  const Index fewest = shape.size >= 1 << 20 ? Team::kMostRows : 64;
  return threads * larger(fewest, smaller(Team::kMostRows, batch / (3 * threads)));
}

// Threads take whole models while there are enough to go round, then share each of the rest.
template <class Problem>
class Plan {
 public:
  int threads;

  // `passes` is about how often each row meets each weight.
  Plan(const Context& context, const Problem& problem, double passes)
      : threads(useful_threads(context, passes * double(problem.models * (most_rows(problem) + 4)) *
                                            double(problem.shape.size))),
        problem_(problem),
        apart_(problem.models / threads * threads),
        own_(plan_workspace(problem, chunk_rows(problem.shape, most_rows(problem), 1), 1)),
        shared_(plan_workspace(problem, chunk_rows(problem.shape, most_rows(problem), threads),
                               better_in_slices() ? threads : 1)),
        memory_(context.allocate(
            larger(apart_ ? threads * own_.size : 0, apart_ < problem.models ? shared_.size : 0))) {}

  // If so, fewer threads give the same bits.
  bool shares_small_batches() const { return apart_ == 0 && shared_.slices == 1; }

  void run(int thread_count) const {
    in_parallel(thread_count, [&](Thread thread) {
      Team team;
      const auto run_model = [&](Index model, Thread member, Workspace workspace, float* data) {
        workspace.slices = smaller(workspace.slices, member.count);  // OpenMP may grant fewer threads
        workspace.data = data;
        workspace.first_model = model;
        Device device{problem_.shape, model, member, team};
        schedule(device, problem_, workspace);
      };
      const Range mine = thread.share(apart_);
      for (Index model = mine.begin; model < mine.end; ++model) {
        run_model(model, Thread{}, own_, memory_ + thread.rank * own_.size);
      }
      if (apart_) thread.wait_for_all();
      for (Index model = apart_; model < problem_.models; ++model) run_model(model, thread, shared_, memory_);
    });
  }

 private:
  // Threads exchange either their tapes or, with slices, their gradients: whichever is less.
  bool better_in_slices() const {
    return most_rows(problem_) * TapeLayout(problem_.shape, 1).size(kDelta) >
           2 * threads * problem_.shape.size;
  }

  const Problem& problem_;
  Index apart_;  // models that a thread takes whole
  Workspace own_, shared_;
  float* memory_;
};

}  // namespace

void run(const Context& context, const IcnnProblem& problem) {
  const Plan plan(context, problem, problem.pass == IcnnPass::kValue ? 1 : 2);
  plan.run(plan.threads);
}

void run(const Context& context, const InvertProblem& problem) {
  const Plan plan(context, problem, 2.0 * double(problem.steps + 1));
  plan.run(plan.threads);
}

void run(const Context& context, const MinimaxProblem& problem) {
  if (problem.iterations == 0) return;
  const Plan plan(context, problem, 2);
  if (plan.shares_small_batches()) {
    static thread_local ThreadCountTuner tuner;
    const Index steps = problem.psi.steps + 2 * problem.phi.steps + 4 * problem.refine_steps;
    tuner.run(problem.models * problem.shape.size * most_rows(problem) + steps, plan.threads,
              problem.iterations, [&](int threads) { plan.run(threads); });
  } else {
    plan.run(plan.threads);
  }
  for (Index model = 0; model < problem.models; ++model) {
    problem.psi.state.steps[model] += problem.iterations * problem.psi.steps;
    problem.phi.state.steps[model] += problem.iterations * problem.phi.steps;
  }
}

}  // namespace lwot::LWOT_BACKEND
