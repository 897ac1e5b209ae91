// Internal: reading a model's folder. docs/model-format.md describes the files.
#pragma once

#include <filesystem>
#include <memory>
#include <span>
#include <string>
#include <vector>

#include "holdall/model/storage/model_parts.h"

namespace holdall::detail {

/// Whatever it reads is checked against the manifest. None of its methods is a collective.
class StoredModel {
 public:
  /// Reads the manifest alone. Throws for what is no model.
  explicit StoredModel(std::filesystem::path folder);

  const std::filesystem::path& folder() const { return folder_; }
  const Manifest& manifest() const { return manifest_; }
  /// Changes with any part of a model.
  const std::string& identity() const { return identity_; }

  /// By its usual name.
  SafetensorsReader open(std::string_view name) const;
  /// A user may delete the rows that are held back, and no other file.
  bool was_deleted(std::string_view name) const;
  /// The size of all its files.
  std::uint64_t bytes() const;

  std::string config() const;
  TrainReport report() const;
  /// Of several ranks, each gets its shards of the large vocabularies.
  Encoder encoder(const Ranks& ranks = Ranks()) const;
  /// Null unless it is a recommender.
  std::shared_ptr<const Histories> histories(const Encoder& encoder) const;
  /// Without `for_training`, it leaves out what only helps the next run.
  AuxiliaryFiles auxiliary_files(bool for_training) const;

  /// Reads all files but those of the weights and the state, only to find damage.
  void verify_description() const;

  /// These two are by table, and empty for a model without any.
  std::vector<Placement> placements(const Encoder& encoder) const;
  std::vector<RowFormat> row_formats(const Encoder& encoder) const;

  /// Without an optimizer here or in the folder, it reads only the parameters.
  void read_dense(const NetworkLayout& layout, std::span<float> parameters, DenseAdam* optimizer) const;
  /// `stored` are the folder's tables. The operator has each under its name, perhaps with more rows.
  void read_tables(std::span<const Table> stored, EmbeddingOperator& tables, bool with_state) const;
  /// Both of those, for a model of the same shapes.
  void fill(InferenceModel& model, TrainingState& training) const;
  /// Only an export's operator can look rows up.
  EmbeddingOperator map_tables(const std::vector<Table>& tables, const EmbeddingOptions& options,
                               const std::shared_ptr<MappedTables>& mapped) const;

 private:
  std::vector<std::filesystem::path> places(std::string_view name) const;
  /// Calls `read` on each of the file's places, until it returns the manifest's checksum.
  void find(std::string_view name,
            const std::function<std::string(const std::filesystem::path&)>& read) const;
  std::string read_checked(std::string_view name) const;
  SafetensorsReader open_shards(bool of_state, int rank) const;
  /// The entries for these tables or their codings, in their order.
  template <class Value, class Tables>
  std::vector<Value> in_order(const std::map<std::string, Value>& by_name, const Tables& tables) const;

  std::filesystem::path folder_;
  std::filesystem::path manifest_path_;
  Manifest manifest_;
  std::string identity_;
};

/// Also for a model that cannot be read.
bool may_be_trainable_model(const std::filesystem::path& folder);
bool is_saved_in_shards(const std::filesystem::path& folder);

}  // namespace holdall::detail
