// Internal: how the processes that train one model keep together.
#pragma once

#include <functional>
#include <string>

#include "holdall/data/examples/batch_prefetcher.h"
#include "holdall/data/training/prepare.h"
#include "holdall/distributed/exchange.h"
#include "holdall/model/training/dense_update.h"

namespace holdall::detail {

enum class ModelAccess : std::uint8_t { read, change };

/// All of the processes make the same calls in the same order.
class Coordinator {
 public:
  using Action = std::function<std::string()>;

  virtual ~Coordinator() = default;

  virtual int rank() const = 0;
  /// Whether this process speaks for all.
  virtual bool leads() const = 0;
  /// The ranks that hold the tables. A trainer of parameter servers is alone in it.
  virtual const distributed::ProcessGroup& group() const = 0;
  virtual bool uses_servers() const = 0;

  /// The processes that split the reading of the data among them. The group lasts for one reading.
  virtual distributed::ProcessGroup open_readers() { return group(); }
  /// Runs a stage of that. False if a process was lost, so that the others must begin reading again.
  virtual bool read_together(const distributed::ProcessGroup&, const std::function<void()>& stage) {
    stage();
    return true;
  }
  /// In the last stage, gives each process what it needs of the others' results.
  virtual void share_data(const Ranks&, TrainingData&, const std::string& /*temp_dir*/) const {}

  /// The leader runs it while the others wait, and all get its result. If the leader is lost, the next one
  /// runs it again.
  virtual std::string once(const Action& action) = 0;
  /// Throws ValueError unless all give the same text. `what` says what it stands for.
  virtual void agree(const std::string& what, const std::string& text) = 0;

  /// Keeps other writers out of the folder while the run lasts, and checks that all see it.
  virtual void take_folder(const std::filesystem::path& folder) = 0;
  /// The run is past all its refusals.
  virtual void begin_writing() {}

  /// Says where the tables are to lie.
  virtual void place(TableSetup& setup) = 0;
  /// What follows is about this model, which must outlive those calls.
  virtual void attach(const ModelParts& model) = 0;
  /// Like `once`, but it runs on all ranks of the leader's `group`, while the model's parts are up to date.
  virtual std::string with_model(ModelAccess access, const Action& action) = 0;
  /// The same for work that each rank does alone. If it throws on one, it does on all. `name` is for errors.
  void with_weights(ModelAccess access, const char* name, const std::function<void()>& work) {
    with_model(access, [&] {
      on_all_or_none(group(), name, work);
      return "";
    });
  }

  /// For the next epoch.
  virtual BatchShare share() const { return {}; }
  virtual SharedDenseLayers* dense_layers() { return nullptr; }
  /// Makes the sums of this process's steps those of all, and the model the same on all.
  virtual void join(StepSums&) {}
  virtual void agree_on(Metrics&) {}
  /// The strongest wish of any process, as far as it holds for this one.
  virtual Pause agree_on(Pause own) = 0;
  /// The same after a step, from its result. It may leave a wish for a later step.
  virtual Pause pause_after(std::int64_t step, Pause result) = 0;
  virtual bool saves_each_epoch() const { return false; }

  virtual void keep_as_best() = 0;
  /// Without `with_state`, the optimizers keep what they have learnt since.
  virtual void restore_best(bool with_state) = 0;
  /// Frees the disk that the best epoch takes.
  virtual void forget_best() {}
};

}  // namespace holdall::detail
