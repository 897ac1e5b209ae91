// Internal: trainers whose model lies on parameter servers. They split the reading of the data.
#pragma once

#include <memory>
#include <vector>

#include "holdall/model/server_options.h"
#include "holdall/model/training/coordinator.h"
#include "holdall/rpc/call_groups.h"
#include "holdall/sharding/servers/remote_operator.h"

namespace holdall::detail {

/// The functions by which servers learn that the job is done, and tell whether a signal has asked them to
/// end.
inline constexpr std::string_view kJobSucceeded = "holdall.train.succeeded";
inline constexpr std::string_view kWantsToStop = "holdall.train.wants_to_stop";

/// The dense layers are one more table there, with Adam as its optimizer. The first server holds the folder's
/// lock, as the job cannot outlive it.
class ServerCoordinator final : public Coordinator, private SharedDenseLayers {
 public:
  /// `timeout` is for a server's answer, in seconds.
  ServerCoordinator(rpc::Worker worker, const ServerOptions& options, const DenseOptions& dense,
                    double timeout);

  int rank() const override { return worker_.get_worker_info().id; }
  bool leads() const override { return trainers_.front() == rank(); }
  const distributed::ProcessGroup& group() const override { return alone_; }
  bool uses_servers() const override { return true; }

  distributed::ProcessGroup open_readers() override;
  bool read_together(const distributed::ProcessGroup& readers, const std::function<void()>& stage) override;
  void share_data(const Ranks& readers, TrainingData& data, const std::string& temp_dir) const override;

  std::string once(const Action& action) override;
  void agree(const std::string& what, const std::string& text) override;
  void take_folder(const std::filesystem::path& folder) override;

  void place(TableSetup& setup) override;
  void attach(const ModelParts& model) override;
  std::string with_model(ModelAccess access, const Action& action) override;

  BatchShare share() const override;
  SharedDenseLayers* dense_layers() override { return this; }
  void join(StepSums& sums) override;
  void agree_on(Metrics& metrics) override;
  Pause agree_on(Pause own) override;
  Pause pause_after(std::int64_t step, Pause result) override;
  /// A lost server ends the job without a warning.
  bool saves_each_epoch() const override { return true; }

  void keep_as_best() override;
  void restore_best(bool with_state) override;

  /// Lets the servers go. The model must still be there.
  void finish();

 private:
  void fetch(std::span<float> parameters) override;
  void update(std::span<const float> gradient) override;

  RemoteOptions remote_options(std::string name) const;
  Batch all_dense_rows() const;
  /// A barrier that gives each remaining trainer's value, and notes who remains.
  std::vector<rpc::Value> meet(rpc::Value own = {});

  const rpc::Worker worker_;
  const ServerOptions options_;
  const DenseOptions dense_options_;
  const double timeout_;
  const distributed::ProcessGroup alone_;
  /// The ranks of those that remain.
  std::vector<int> trainers_;
  CallGroups groups_;
  /// A table of one value, at which the trainers can meet before there is a model.
  RemoteEmbeddingTables meeting_place_;

  const ModelParts* model_ = nullptr;
  RemoteOperator* sparse_ = nullptr;
  std::unique_ptr<RemoteEmbeddingTables> dense_;
  /// All rows of the dense table, each as a bag.
  std::vector<std::int32_t> dense_offsets_;
  std::vector<float> dense_values_;
  Lookup dense_lookup_;
  Lookup spare_lookup_;
};

}  // namespace holdall::detail
