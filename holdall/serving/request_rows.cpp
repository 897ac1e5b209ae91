#include "holdall/serving/request_rows.h"

#include <fmt/core.h>

#include "holdall/base/text.h"

namespace holdall::detail {

void RequestRows::end_row() {
  if (rows.row() == max_rows_) {
    throw Refusal(Status::too_large,
                  fmt::format("rows has more than {} items, which is the limit serve.max_request_rows",
                              format_count(max_rows_)));
  }
  rows.end_row();
  if (rows.is_full()) encode_rows();
}

void RequestRows::encode_rows() {
  InputWatch& watch = *model.state->inference.watch;
  EncodedBlock block =
      encode_block(model.state->inference.encoder, model.requests, rows.take(), false, watch.unknown);
  for (const ColumnWarning& warning : block.warnings) watch.warnings.give(warning);
  if (words_.empty()) return words_.swap(block.words);
  words_.insert(words_.end(), block.words.begin(), block.words.end());
}

ExampleWords RequestRows::finish() {
  encode_rows();
  InputWatch& watch = *model.state->inference.watch;
  watch.unknown.warn(watch.warnings, model.state->inference.id_file());
  return std::move(words_);
}

}  // namespace holdall::detail
