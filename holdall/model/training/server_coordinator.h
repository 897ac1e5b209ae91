// Internal: trainers whose model lies on parameter servers. Each reads all of the data, and any can lead.
#pragma once

#include "holdall/model/server_training.h"
#include "holdall/model/training/coordinator.h"
#include "holdall/model/run_identity.h"
#include "holdall/sharding/servers/remote_operator.h"

namespace holdall::detail {

/// The function by which servers learn that the job is done.
inline constexpr std::string_view kJobSucceeded = "holdall.train.succeeded";

/// The dense layers are one more table there, with Adam as its optimizer.
class ServerCrew final : public Crew, private SharedDenseLayers {
 public:
  ServerCrew(rpc::Worker worker, const ServerJob& job);

  int rank() const override { return worker_.get_worker_info().id; }
  bool leads() const override { return trainers_.front() == rank_; }
  ModelSetup setup() override;
  std::optional<ResumedReading> resumed_reading() override;
  void begin(ModelState& model, const TrainingData& data, RunProgress& progress) override;
  BatchShare share() const override;
  SharedDenseLayers* dense_layers() override { return this; }
  void end_steps(StepResult& total) override;
  void agree_on(Metrics& metrics) override;
  void keep_as_best() override { keeps_epoch_ = true; }
  void restore_best(bool with_state) override;
  void end_epoch(const RunProgress& progress) override;
  bool are_weights_finite() override;

  /// Writes the model in place of the saves, and lets the servers go.
  void finish();

 private:
  void fetch(std::span<float> parameters) override;
  void update(std::span<const float> gradient) override;

  RemoteOptions remote_options(std::string name) const;
  RemoteOperator& dense() const { return RemoteOperator::of(*dense_); }
  /// A barrier that gives each remaining trainer's value, and notes who remains.
  std::vector<rpc::Value> meet(rpc::Value own = {});
  /// The leader runs it while the others wait. If it is lost, the next one does. All get the result.
  rpc::Value once(const std::function<rpc::Value()>& action);
  void open_dense_layers();
  /// Returns whether there is a run to resume.
  bool prepare_servers();
  void check_folder_is_shared() const;
  void load(int epoch, bool with_state);
  void write_final_model() const;

  const rpc::Worker worker_;
  const int rank_;
  const ServerJob& job_;
  const std::filesystem::path saves_;
  /// The ranks of those that remain.
  std::vector<int> trainers_;
  ModelState* model_ = nullptr;
  RemoteOperator* sparse_ = nullptr;
  std::unique_ptr<RemoteEmbeddingTables> dense_;
  /// All rows of the dense table, each as a bag.
  std::vector<std::int32_t> dense_offsets_;
  std::vector<float> dense_values_;
  Lookup dense_lookup_;
  Lookup spare_lookup_;
  std::optional<RunIdentity> identity_;
  bool keeps_epoch_ = false;
  std::vector<int> saved_epochs_;
};

}  // namespace holdall::detail
