// The device of schedule.h on the CPU. Every thread runs the whole schedule and takes its share of each job.
#include "common/cpu_team.h"
#include "common/cpu_threads.h"
#include "common/kernels.h"
#include "icnn/schedule.h"

namespace lwot::LWOT_BACKEND {
namespace {

struct Device {
  const IcnnShape& shape;
  Index model;
  Thread thread;
  Team& team;

  template <class Job>
  void for_rows(const Job& job, Index first, Index count) {
    const Range mine = thread.share(count);
    const Index height = even_part(mine.end - mine.begin, Team::kMostRows);
    for (Index slot = mine.begin; slot < mine.end; slot += height) {
      job(team, RowSpan{model, first + slot, slot, smaller(height, mine.end - slot)});
    }
    thread.wait_for_all();
  }

  // A thread has the same patches at every step, so their moments stay in its cache.
  template <class Job>
  void for_patches(const Job& job, Index) {
    const Range mine = thread.share(shape.size);
    Index done = 0;
    for (int m = 0; m < matrix_count(shape); ++m) {
      const Patch matrix = whole_matrix(shape, m);
      for (Index index = 0; index < matrix.count(); ++index) {
        const Patch patch = matrix.part(index);
        const Index area = patch.rows * patch.columns, middle = done + area / 2;
        if (mine.begin <= middle && middle < mine.end) job(team, model, 0, patch);
        done += area;
      }
    }
    thread.wait_for_all();
  }
};

Index rows_per_thread(const IcnnShape&) {
  static const char* e = getenv("ROWS");
  return e ? atoi(e) : 96;
}

// Threads take whole models while there are enough to go round, then share each of the rest.
// `passes` is about how often each row meets each weight.
template <class Problem>
void run_models(const Context& context, const Problem& problem, double passes) {
  const IcnnShape& shape = problem.shape;
  const double work = passes * double(most_rows(problem) + 4) * double(shape.size);
  const int threads = useful_threads(context, work * double(problem.models));
  const Index apart = problem.models / threads * threads;
  const Workspace own = plan_workspace(problem, rows_per_thread(shape), 1);
  const Workspace shared = plan_workspace(problem, rows_per_thread(shape) * threads, 1);
  float* memory = context.allocate(larger(apart ? threads * own.size : 0, apart < problem.models ? shared.size : 0));
  in_parallel(threads, [&](Thread thread) {
    Team team;
    const auto run_model = [&](Index model, Thread member, Workspace workspace, float* data) {
      workspace.data = data;
      workspace.first_model = model;
      Device device{shape, model, member, team};
      schedule(device, problem, workspace);
    };
    const Range mine = thread.share(apart);
    for (Index model = mine.begin; model < mine.end; ++model) {
      run_model(model, Thread{}, own, memory + thread.rank * own.size);
    }
    if (apart) thread.wait_for_all();
    for (Index model = apart; model < problem.models; ++model) run_model(model, thread, shared, memory);
  });
}

}  // namespace

void run(const Context& context, const IcnnProblem& problem) {
  run_models(context, problem, problem.pass == IcnnPass::kValue ? 1 : 2);
}

void run(const Context& context, const InvertProblem& problem) { run_models(context, problem, 2.0 * (problem.steps + 1)); }

void run(const Context& context, const MinimaxProblem& problem) {
  run_models(context, problem, 2);
  for (Index model = 0; model < problem.models; ++model) {
    problem.psi.state.steps[model] += problem.iterations * problem.psi.steps;
    problem.phi.state.steps[model] += problem.iterations * problem.phi.steps;
  }
}

}  // namespace lwot::LWOT_BACKEND
