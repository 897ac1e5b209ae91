// Internal: a request's rows on their way to the model's encoder.
#pragma once

#include "holdall/base/error.h"
#include "holdall/data/source/row_collector.h"
#include "holdall/serving/endpoint.h"
#include "holdall/serving/served_model.h"

namespace holdall::detail {

/// A request that is not the client's mistake alone. Those are ValueError.
struct Refusal : Error {
  Refusal(Status its_status, const std::string& text) : Error(text), status(its_status) {}

  Status status;
};

/// A bad value throws ValueError that names its row and column, at the latest in `finish`.
class RequestRows {
 public:
  RequestRows(const ServedModel& its_model, std::int64_t max_rows)
      : model(its_model), rows(its_model.columns.size()), max_rows_(max_rows) {}

  /// After the row's values are set in `rows`, by their positions in the model's `columns`.
  void end_row();
  /// The examples of all rows.
  ExampleWords finish();

  /// Such as `rows[3]["age"]`, for the row that is being given.
  std::string place_of(std::string_view column) const {
    return model.requests.info.place(rows.row(), column);
  }

  const ServedModel& model;
  RowCollector rows;

 private:
  void encode_rows();

  std::int64_t max_rows_;
  ExampleWords words_;
};

}  // namespace holdall::detail
