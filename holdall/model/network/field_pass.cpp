#include "holdall/model/network/field_pass.h"

#include <algorithm>
#include <numeric>
#include <utility>

#include "holdall/base/parallel.h"
#include "holdall/base/read_then_write.h"
#include "holdall/base/round_up.h"

namespace holdall::detail {
namespace {

// The gradients of this many rows stay in the first-level cache between their two products.
constexpr std::size_t kRowsAtOnce = 72;
constexpr std::size_t kPanelColumns = 32;
constexpr std::size_t kLineFloats = kCacheLine / sizeof(float);

// For y = x W. It replaces the gradient of W.
void pass_back_through_product(const Matrix& x, const Matrix& transposed_weight, const Matrix& dy,
                               const Matrix& d_weight, const Matrix& dx, Write write) {
  fill(d_weight, 0);
  for (std::size_t first = 0; first < x.rows; first += kRowsAtOnce) {
    const std::size_t count = std::min(kRowsAtOnce, x.rows - first);
    multiply(dy.some_rows(first, count), transposed_weight, dx.some_rows(first, count), write);
    multiply(x.some_rows(first, count).t(), dy.some_rows(first, count), d_weight, Write::add);
  }
}

void add_values_from_slots(const float* from, const std::uint32_t* slots, std::span<float> to) {
#pragma GCC unroll 4
  for (std::size_t i = 0; i < to.size(); ++i) to[i] += from[slots[i]];
}

void add_values_to_slots(std::span<const float> from, const std::uint32_t* slots, float* to) {
  read_then_write(
      from.size(), [=](std::size_t i) { return to + slots[i]; },
      [=](std::size_t i, float* sum) { *sum += from[i]; });
}

}  // namespace

FieldPass::FieldPass(const Network& network, std::size_t cached_rows)
    : network_(network), cached_rows_(cached_rows), panels_(1), projected_(network.fields().size()) {
  cut_into_panels();
}

void FieldPass::cut_into_panels() {
  const std::vector<FieldSum>& sums = network_.layout().field_sums;
  const auto is_wide = [](const FieldSum& sum) {
    return sum.kind == FieldSumKind::product && sum.columns >= kLineFloats;
  };
  first_columns_.resize(sums.size());
  std::size_t end = 0;
  // The embeddings come first, where they are aligned.
  for (const bool is_first : {true, false}) {
    for (std::size_t index = 0; index < sums.size(); ++index) {
      const FieldSum& sum = sums[index];
      if (is_wide(sum) || (sum.kind == FieldSumKind::embeddings) != is_first) continue;
      first_columns_[index] = end;
      panels_.front().parts.push_back({&sum, 0, end, sum.columns});
      panels_.front().columns = end += sum.columns;
    }
  }
  for (std::size_t index = 0; index < sums.size(); ++index) {
    const FieldSum& sum = sums[index];
    if (!is_wide(sum)) continue;
    first_columns_[index] = end = round_up(end, kLineFloats);
    for (std::size_t first = 0; first < sum.columns; first += kPanelColumns) {
      const std::size_t columns = std::min(kPanelColumns, sum.columns - first);
      panels_.push_back({end + first, columns, {{&sum, first, 0, columns}}});
    }
    end += sum.columns;
  }
  // With a multiple of two panels, one panel's rows would crowd into a part of the cache's sets.
  stride_ = round_up(end, kLineFloats);
  if (stride_ % (2 * kPanelColumns) == 0) stride_ += kPanelColumns;
  if (end == 1 && network_.shape().dim == 0) stride_ = 1;
}

PlainTerms FieldPass::plain_terms_in(const Panel& panel, const Matrix& terms) {
  PlainTerms plain;
  for (const Part& part : panel.parts) {
    if (part.sum->kind == FieldSumKind::embeddings) plain.embeddings = part.in(terms);
    if (part.sum->kind == FieldSumKind::squares) plain.squares = part.in(terms);
    if (part.sum->kind == FieldSumKind::first_order) plain.first_order = part.in(terms);
  }
  return plain;
}

Matrix FieldPass::rows_in(float* all, std::size_t field) const {
  const std::size_t columns = network_.fields()[field].columns;
  return {all + row_starts_[field], static_cast<std::size_t>(batch_.sizes[field]), columns, columns};
}

Matrix FieldPass::embeddings_of(std::size_t field) const {
  const Matrix rows = rows_in(batch_.rows, field);
  const std::size_t dim = network_.shape().dim;
  if (!network_.fields()[field].projection) return rows.slice(0, dim);
  return {projected_[field].embeddings.data(), rows.rows, dim, dim};
}

Matrix FieldPass::block_of(const Part& part, std::size_t field, float* flat) const {
  const std::size_t dim = network_.shape().dim;
  return part.sum->weight.in(flat).some_rows(field * dim, dim).slice(part.first_in_sum, part.columns);
}

void FieldPass::project(std::size_t field) {
  const Network::Field& its = network_.fields()[field];
  if (!its.projection) return;
  const Matrix rows = rows_in(batch_.rows, field);
  projected_[field].embeddings.resize(rows.rows * network_.shape().dim);
  copy(its.projection->bias().in(parameters_).repeated(rows.rows), embeddings_of(field));
  multiply(rows.slice(0, its.width), its.projection->weight().in(parameters_), embeddings_of(field),
           Write::add);
}

void FieldPass::write_terms(const Panel& panel, std::size_t field, const Matrix& terms) const {
  const Matrix embeddings = embeddings_of(field);
  write_plain_terms(embeddings, rows_in(batch_.rows, field).from(network_.fields()[field].width),
                    plain_terms_in(panel, terms));
  for (const Part& part : panel.parts) {
    if (part.sum->kind == FieldSumKind::product)
      multiply(embeddings, block_of(part, field, parameters_), part.in(terms), Write::replace);
  }
}

void FieldPass::sum_terms(const Panel& panel, std::size_t first_field, std::size_t end_field,
                          std::size_t first_example, const Matrix& sums, Worker& worker) const {
  for (std::size_t first = first_field, end = first; first < end_field; first = end) {
    std::uint32_t rows = 0;
    worker.starts.clear();
    for (; end < end_field && (end == first || rows + std::size_t(batch_.sizes[end]) <= cached_rows_); ++end)
      worker.starts.push_back(std::exchange(rows, rows + batch_.sizes[end]));
    const Matrix terms = matrix_in(worker.terms, rows, panel.columns);
    for (std::size_t field = first; field < end; ++field)
      write_terms(panel, field, terms.some_rows(worker.starts[field - first], batch_.sizes[field]));
    sum_slots(terms, worker.starts, {batch_.slots.of_field(first) + first_example, batch_.slots.stride}, sums,
              first == 0 ? Write::replace : Write::add);
  }
}

void FieldPass::pool(const Panel& panel, std::size_t first_example, std::size_t examples,
                     Worker& worker) const {
  const Matrix sums = sums_.some_rows(first_example, examples).slice(panel.first_column, panel.columns);
  const std::size_t fields = batch_.sizes.size();
  if (are_rows_terms()) {
    fill(sums, 0);
    for (std::size_t field = 0; field < fields; ++field)
      add_values_from_slots(batch_.rows + row_starts_[field], batch_.slots.of_field(field) + first_example,
                            {sums.data, examples});
    return;
  }
  // Fields with one row, such as a request's user, are summed once. Only those at the start can be, as the
  // order of a sum must not depend on the other examples.
  const std::size_t alike =
      std::ranges::find_if(batch_.sizes, [](std::int32_t rows) { return rows != 1; }) - batch_.sizes.begin();
  sum_terms(panel, 0, alike, first_example, sums.some_rows(0, 1), worker);
  if (alike != 0) copy(sums.repeated(examples - 1), sums.some_rows(1, examples - 1));
  sum_terms(panel, alike, fields, first_example, sums, worker);
}

void FieldPass::forward(const FieldBatch& batch, float* parameters, int threads) {
  batch_ = batch;
  parameters_ = parameters;
  const std::span<const Network::Field> fields = network_.fields();
  row_starts_.assign(1, 0);
  for (std::size_t field = 0; field < fields.size(); ++field)
    row_starts_.push_back(row_starts_.back() + batch.sizes[field] * fields[field].columns);
  if (std::ssize(workers_) < threads) workers_.resize(threads);
  sums_ = {sum_memory_.resize(batch.examples * stride_), batch.examples, stride_, stride_};
  d_sums_ = d_input_ = {};
  if (std::ranges::any_of(fields, [](const Network::Field& its) { return its.projection.has_value(); }))
    parallel_for(std::ssize(fields), threads, [&](std::size_t field, int) { project(field); });
  // Threads that share a panel each work out its terms, so that is only for those which would be idle.
  const std::size_t shares = (threads + panels_.size() - 1) / panels_.size();
  parallel_for(std::ssize(panels_) * std::int64_t(shares), threads, [&](std::size_t task, int worker) {
    const Panel& panel = panels_[panels_.size() - 1 - task / shares];
    const std::size_t first = batch.examples * (task % shares) / shares;
    const std::size_t end = batch.examples * (task % shares + 1) / shares;
    if (panel.columns != 0 && first != end) pool(panel, first, end - first, workers_[worker]);
  });
}

void FieldPass::make_room_for_gradients() {
  d_sums_ = {d_sum_memory_.resize(batch_.examples * stride_), batch_.examples, stride_, stride_};
  if (network_.takes_embeddings())
    d_input_ = matrix_in(d_input_memory_, batch_.examples, network_.shape().inputs());
  for (auto& [embeddings, gradient] : projected_) gradient.resize(embeddings.size());
}

void FieldPass::prepare(Tile& tile, std::size_t first) const {
  tile.parameters = parameters_;
  tile.field_sums.clear();
  tile.d_field_sums.clear();
  for (std::size_t index = 0; index < first_columns_.size(); ++index) {
    const auto part_of = [&](const Matrix& all) {
      return all.some_rows(first, tile.rows)
          .slice(first_columns_[index], network_.layout().field_sums[index].columns);
    };
    tile.field_sums.push_back(part_of(sums_));
    if (d_sums_.columns != 0) tile.d_field_sums.push_back(part_of(d_sums_));
  }
  if (!network_.takes_embeddings()) return;
  const std::size_t dim = network_.shape().dim;
  tile.input = matrix_in(tile.input_memory, tile.rows, network_.shape().inputs());
  tile.d_input = d_input_.some_rows(first, tile.rows);
  for (std::size_t field = 0; field < batch_.sizes.size(); ++field)
    copy_rows_from_slots(embeddings_of(field), batch_.slots.of_field(field) + first,
                         tile.input.slice(field * dim, dim));
}

Matrix FieldPass::d_embeddings_of(std::size_t field, float* d_rows) const {
  Matrix gradient = embeddings_of(field);
  gradient.data =
      network_.fields()[field].projection ? projected_[field].gradient.data() : rows_in(d_rows, field).data;
  return gradient;
}

// The first panel replaces the rows' gradient, and the others add to it.
void FieldPass::pass_back(const Panel& panel, std::size_t field, float* d_rows, float* gradients,
                          Worker& worker) const {
  if (are_rows_terms()) {
    std::fill_n(d_rows + row_starts_[field], batch_.sizes[field], 0.0F);
    return add_values_to_slots({d_sums_.data, d_sums_.rows}, batch_.slots.of_field(field),
                               d_rows + row_starts_[field]);
  }
  const Matrix embeddings = embeddings_of(field);
  const Matrix d_embeddings = d_embeddings_of(field, d_rows);
  const Matrix d_terms = matrix_in(worker.terms, embeddings.rows, panel.columns);
  std::ranges::fill(worker.terms.span(), 0.0F);
  add_whole_rows_to_slots(d_sums_.slice(panel.first_column, panel.columns), batch_.slots.of_field(field),
                          d_terms);
  if (&panel == panels_.data())
    write_plain_gradients(plain_terms_in(panel, d_terms), embeddings, d_embeddings,
                          rows_in(d_rows, field).from(network_.fields()[field].width));
  for (const Part& part : panel.parts) {
    if (part.sum->kind != FieldSumKind::product) continue;
    pass_back_through_product(embeddings,
                              transposed_in(worker.transposed, block_of(part, field, parameters_)),
                              part.in(d_terms), block_of(part, field, gradients), d_embeddings, Write::add);
  }
}

void FieldPass::finish_field(std::size_t field, float* d_rows, float* gradients, Worker& worker) const {
  const Network::Field& its = network_.fields()[field];
  const Matrix d_embeddings = d_embeddings_of(field, d_rows);
  if (network_.takes_embeddings())
    add_rows_to_slots(d_input_.slice(field * d_embeddings.columns, d_embeddings.columns),
                      batch_.slots.of_field(field), d_embeddings);
  if (!its.projection) return;
  const ParameterBlock& weight = its.projection->weight();
  pass_back_through_product(rows_in(batch_.rows, field).slice(0, its.width),
                            transposed_in(worker.transposed, weight.in(parameters_)), d_embeddings,
                            weight.in(gradients), rows_in(d_rows, field).slice(0, its.width), Write::replace);
  const Matrix d_bias = its.projection->bias().in(gradients);
  fill(d_bias, 0);
  copy(d_embeddings, d_bias.repeated(d_embeddings.rows), Write::add);
}

void FieldPass::backward(float* d_rows, float* gradients, int threads, const FieldHandler& on_field) {
  order_.resize(batch_.sizes.size());
  std::iota(order_.begin(), order_.end(), 0);
  std::ranges::sort(order_, std::greater(), [&](std::size_t field) { return batch_.sizes[field]; });
  if (std::ssize(workers_) < threads) workers_.resize(threads);
  // A task takes every so many fields, which makes each a little shorter than the one before.
  const std::size_t rows = std::reduce(batch_.sizes.begin(), batch_.sizes.end(), std::size_t{0});
  const std::size_t tasks =
      std::min(round_up(rows / (cached_rows_ + 1) + 1, std::size_t(threads)), order_.size());
  parallel_for(static_cast<std::int64_t>(tasks), threads, [&](std::size_t task, int worker) {
    for (const Panel& panel : panels_) {
      for (std::size_t place = task; place < order_.size(); place += tasks)
        pass_back(panel, order_[place], d_rows, gradients, workers_[worker]);
    }
    for (std::size_t place = task; place < order_.size(); place += tasks) {
      const std::size_t field = order_[place];
      finish_field(field, d_rows, gradients, workers_[worker]);
      if (on_field) on_field(field, rows_in(batch_.rows, field), rows_in(d_rows, field), worker);
    }
  });
}

}  // namespace holdall::detail
