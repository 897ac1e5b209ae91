// Internal: a request's rows on their way to the model's encoder.
#pragma once

#include <functional>

#include "holdall/data/source/row_collector.h"
#include "holdall/serving/memory_budget.h"
#include "holdall/serving/refusal.h"
#include "holdall/serving/served_model.h"

namespace holdall::detail {

/// A bad value throws ValueError that names its row and column, at the latest in `finish`.
class RequestRows {
 public:
  using TakePiece = std::function<void(std::span<const std::uint32_t>)>;

  /// Examples go to `take_piece` whenever they have become many, so that a large request is never held whole.
  RequestRows(const ServedModel& its_model, std::int64_t max_rows, WorkingMemory& its_memory,
              TakePiece take_piece)
      : model(its_model),
        memory(its_memory),
        rows_(its_model.columns.size()),
        max_rows_(max_rows),
        take_piece_(std::move(take_piece)) {}

  /// The number of the row that is being given.
  std::int64_t row() const { return rows_.row(); }
  /// These take a position in the model's `columns`.
  bool has(std::size_t column) const { return rows_.has(column); }
  void set(std::size_t column, Value value) {
    const std::size_t growth = value.bytes.size() * kGrowthOfByte +
                               (model.columns[column].takes_lists ? most_items(value) * kGrowthOfItem : 0);
    block_growth_ += growth;
    memory.add(growth);
    rows_.set(column, value);
  }
  void end_row();
  /// The examples that `take_piece` has not had.
  ExampleWords finish();

  /// Such as `rows[3]["age"]`, for the row that is being given.
  std::string place_of(std::string_view column) const { return model.requests.info.place(row(), column); }

  const ServedModel& model;
  WorkingMemory& memory;

 private:
  /// The most bytes that a cell's byte, and a list's item, take at once on their way through the model.
  static constexpr std::size_t kGrowthOfByte = 6;
  static constexpr std::size_t kGrowthOfItem = 96;

  static std::size_t most_items(Value value);
  void encode_rows();

  RowCollector rows_;
  std::int64_t max_rows_;
  TakePiece take_piece_;
  std::size_t block_growth_ = 0;
  ExampleWords words_;
};

}  // namespace holdall::detail
