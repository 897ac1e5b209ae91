#include "holdall/data/reading/reader.h"

#include <fmt/core.h>

#include <array>

#include "holdall/base/fail.h"
#include "holdall/base/log.h"
#include "holdall/base/random.h"
#include "holdall/base/text.h"
#include "holdall/config/config.h"
#include "holdall/data/reading/input_share.h"
#include "holdall/data/reading/totals.h"
#include "holdall/data/source/column_names.h"
#include "holdall/data/text/text_source.h"
#include "holdall/data/values/numbers.h"
#include "holdall/data/values/style.h"
#include "holdall/io/checksum.h"

namespace holdall::detail {
namespace {

void drop_weightless_rows(ColumnBlock& block, const TypedColumn& weights) {
  Mask has_weight(weights.values());
  for (std::size_t code = 0; code < has_weight.size(); ++code) {
    const std::optional<Number> weight = number_of(weights.value(code), {.takes_either_mark = true});
    has_weight[code] = weight && weight->value == 0 ? 0 : 1;
  }
  if (std::ranges::count(has_weight, 0) == 0) return;
  Mask kept(block.rows());
  for (std::size_t row = 0; row < kept.size(); ++row) kept[row] = has_weight[weights.codes[row]];
  block.keep_rows(kept);
}

// What ranks must have in common, beside the inputs' bytes.
std::string describe_reading(const Inputs& inputs, const ReadOptions& options) {
  std::string cells;
  for (const Input& input : inputs) {
    for (const auto& [name, value] : input.partition()) cells += fmt::format("{}={}/", name, value);
    for (const SharedCell& cell : input.shared)
      cells += fmt::format("{}={} {}:{},", cell.column, static_cast<int>(cell.type), cell.bytes.size(),
                           cell.bytes);
  }
  return fmt::format("read(settings={}, shared cells={})",
                     text_checksum(config::Config<ReadOptions>(options).save()), text_checksum(cells));
}

}  // namespace

Reader::Reader(Inputs inputs, const ReadOptions& options, Ranks ranks, const ProgressHandler& progress,
               const std::string& temp_dir)
    : inputs_(std::move(inputs)), options_(options), ranks_(std::move(ranks)), progress_(progress) {
  ranks_.together("refuse_pipes()", [&] { ranks_.refuse_pipes(inputs_); });
  if (!ranks_.is_alone()) agree(ranks_.group(), describe_reading(inputs_, options_));
  const bool has_frames =
      std::ranges::any_of(inputs_, [](const Input& input) { return input.source != nullptr; });
  if (!ranks_.is_alone() && ranks_.max<int>(has_frames || inputs_.empty() ? 1 : 0) == 0) {
    share_ = std::make_unique<InputShare>(inputs_, options_, ranks_, temp_dir, progress_);
    return;
  }
  for (const Input& input : inputs_) table_paths_.push_back(table_file_path(input));
}

Reader::~Reader() = default;

void Reader::fetch_shares(const Schema* known) {
  if (share_) share_->read_all(known);
}

std::shared_ptr<Source> Reader::open(std::size_t position, const Schema* known) {
  if (share_) return share_->open(position, known);
  const Input& input = inputs_[position];
  if (input.source) return input.source;
  if (const auto& path = table_paths_[position]) {
    if (!tables_) {
      std::vector<TableRange> all;
      for (const auto& its : table_paths_) {
        if (its) all.push_back({*its});
      }
      tables_.emplace(all, input.name());
    }
    return tables_->open_next(*path, input.name());
  }
  return open_text_file(input, options_, known);
}

bool Reader::open_next(const Schema* known) {
  do {
    if (opened_ == inputs_.size()) return false;
    source_ = open(opened_++, known);
  } while (!source_ || !source_->info().has_rows);
  ++sources_;
  info_ = source_->info();
  has_warned_ = false;
  is_at_start_ = true;
  for (const std::string& warning : info_.warnings)
    if (ranks_.is_first()) log(LogLevel::warning, warning);
  const Input& input = inputs_[opened_ - 1];
  if (info_.format != FileFormat::delimited) {
    if (!input.shared.empty()) fail("{} is a libFM or libFFM file, which takes no shared cells", info_.name);
    return true;
  }
  for (auto& [name, value] : input.partition()) {
    if (NameIndex(info_.columns).find(name)) continue;
    info_.columns.push_back(name);
    // A folder's name has a decimal point, whatever the file has.
    const bool is_fraction = value.find('.') != std::string::npos && to_number(value);
    info_.shared.push_back(
        {std::move(name), is_fraction ? ValueType::numeral : ValueType::text, std::move(value)});
  }
  for (const SharedCell& cell : input.shared) {
    if (NameIndex(info_.columns).find(cell.column))
      fail("{} has the column {}, which is also among the shared cells", info_.name, quote(cell.column));
    info_.columns.push_back(cell.column);
    info_.shared.push_back(cell);
  }
  return true;
}

void Reader::fetch() {
  try {
    while (!failure_ && coming_.size() < blocks_per_round()) {
      std::unique_ptr<SourcePiece> piece = source_->next();
      if (!piece) break;
      if (share_) {
        coming_.push_back(std::move(piece));
        continue;
      }
      piece->is_first = std::exchange(is_at_start_, false);
      if (!ranks_.is_alone()) checksum_ = add_coordinate(checksum_, piece->checksum());
      if (ranks_.owns(pieces_++)) coming_.push_back(std::move(piece));
    }
  } catch (...) {
    failure_ = std::current_exception();
  }
}

ColumnBlock Reader::decode(SourcePiece& piece, const Selection& selection, Decoded& decoded) const {
  const bool may_have_totals =
      piece.is_last && !selection.keeps_totals && info_.format == FileFormat::delimited;
  ColumnBlock block = piece.decode({may_have_totals ? Mask() : selection.columns, options_.skip_bad_lines,
                                    selection.has_empty_rows, selection.keeps_bad_lines},
                                   decoded.warning);
  if (const std::size_t footer = may_have_totals ? footer_rows(block, piece.is_first) : 0; footer != 0) {
    decoded.note = info_.place(block.lines[block.rows() - footer]) +
                   (footer == 1 ? ": the last line holds totals, so it is no row"
                                : ": the lines from here on hold totals and the like, so they are no rows");
    Mask kept(block.rows() - footer, 1);
    kept.resize(block.rows());
    block.keep_rows(kept);
  }
  block.columns.resize(info_.own_columns());
  for (const SharedCell& cell : info_.shared)
    block.columns.push_back(constant_column(cell.value(), block.rows()));
  for (std::size_t column = 0; column < selection.columns.size(); ++column) {
    if (selection.columns[column] == 0) block.columns[column] = {};
  }
  decoded.bad_lines = block.bad_rows;
  decoded.bad_lines.source = sources_ - 1;
  if (selection.weight_column != kAbsent) drop_weightless_rows(block, block.columns[selection.weight_column]);
  decoded.rows =
      static_cast<std::int64_t>(block.rows()) - (selection.keeps_bad_lines ? block.bad_rows.count : 0);
  return block;
}

void Reader::report(std::span<const Decoded> round) {
  for (const Decoded& its : round) {
    good_lines += its.rows;
    bad_lines.merge(its.bad_lines);
    if (!its.warning.empty() && !std::exchange(has_warned_, true)) log(LogLevel::warning, its.warning);
    if (!its.note.empty()) log(LogLevel::warning, its.note);
  }
  if (progress_) progress_({"reading " + info_.name, source_->share_read(), good_lines});
}

void Reader::finish() const {
  if (!share_) ranks_.verify(checksum_, inputs_.empty() ? "no file" : inputs_.front().name());
}

BadRows join_bad_rows(const Ranks& ranks, const BadRows& own) {
  const auto places = ranks.gather("share_bad_lines()",
                                   std::vector<std::array<std::int64_t, 3>>{
                                       {own.count, static_cast<std::int64_t>(own.source), own.first_line}});
  const std::vector<std::string> faults = ranks.gather("share_faults()", own.first_fault);
  BadRows all;
  for (std::size_t rank = 0; rank < places.size(); ++rank)
    all.merge({places[rank][0], static_cast<std::size_t>(places[rank][1]), places[rank][2], faults[rank]});
  return all;
}

void warn_of_bad_rows(const BadRows& bad, std::int64_t all, std::string_view action) {
  if (bad.count == 0) return;
  log(LogLevel::warning, fmt::format("{} {} bad line(s) of {}; the first is {}", action,
                                     format_count(bad.count), format_count(all), bad.first_fault));
}

}  // namespace holdall::detail
