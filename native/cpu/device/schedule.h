// A graph's nodes in an order that can run, with child graphs spliced in. It never changes once made.
#pragma once

#include "cpu/device/task_graph.h"
#include "observer.h"

namespace cuore::cpu {

class Schedule {
 public:
  // Gives the task to run in the place of a node's own.
  using Choose = std::function<std::shared_ptr<const Task>(const std::shared_ptr<const Task>&)>;

  // Null if the graph has a cycle.
  static std::shared_ptr<const Schedule> of(const TaskGraph& graph, const Choose& choose);

  std::size_t size() const { return steps_.size(); }
  const Task& task(std::size_t step) const { return *steps_[step].task; }
  // The steps that record or await an event, in order. They are the stream's to do, so `run` passes them by.
  const std::vector<std::size_t>& event_steps() const { return event_steps_; }

  // Runs the steps from `begin` to `end` one at a time, so that each grid has all the cores. The parts of one
  // launch share `positions`, by which an observer knows what the graph's edges order.
  void run(std::size_t begin, std::size_t end, std::vector<StreamPosition>& positions,
           const std::atomic<bool>& cancelled) const;

 private:
  struct Step {
    std::shared_ptr<const Task> task;
    std::vector<std::size_t> dependencies;  // earlier steps
    std::vector<Schedule> bodies{};
  };

  // Adds the graph's nodes, all of which follow the steps `after`. False if it has a cycle.
  bool append(const TaskGraph& graph, const std::vector<std::size_t>& after, const Choose& choose);
  bool append(const Node& node, std::vector<std::size_t> after, const Choose& choose);
  static void run_branch(const Step& step, const std::atomic<bool>& cancelled);

  std::vector<Step> steps_;
  std::vector<std::size_t> event_steps_;
  std::vector<std::shared_ptr<Condition>> conditions_;
};

}  // namespace cuore::cpu
