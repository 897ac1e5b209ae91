#include "holdall/embedding/gpu/gpu_operator.h"

#include <algorithm>
#include <cmath>
#include <utility>

#include "holdall/base/fail.h"
#include "holdall/base/log.h"
#include "holdall/base/random.h"
#include "holdall/device/gpu/gpu_stream.h"
#include "holdall/device/gpu/gpus.h"

namespace holdall::detail {
namespace {

static_assert(gpu::kMean == static_cast<int>(Pooling::mean) &&
              gpu::kUnpooled == static_cast<int>(Pooling::none));

const GpuLookup& gpu_part(const LookupState& lookup) {
  return static_cast<const GpuLookup&>(*lookup.on_device);
}

}  // namespace

/// One call's use of the current stream. It follows the call before, whichever stream that used.
class GpuOperator::Turn {
 public:
  explicit Turn(const GpuOperator& owner)
      : stream_(current_stream(owner.device)),
        queue_(queue_of(stream_)),
        lock_(owner.mutex_),
        end_(*owner.last_turn_) {
    end_.hold_back(queue_);
  }
  ~Turn() {
    try {
      end_.record(queue_);
    } catch (const Error&) {  // NOLINT(bugprone-empty-catch): the next call fails too
    }
  }
  Turn(const Turn&) = delete;
  Turn& operator=(const Turn&) = delete;

  GpuQueue& queue() const { return queue_; }

 private:
  Stream stream_;
  GpuQueue& queue_;
  std::scoped_lock<std::recursive_mutex> lock_;
  GpuEvent& end_;
};

GpuOperator::GpuOperator(Device its_device, std::vector<Table> its_tables, const Optimizer& its_optimizer,
                         EmbeddingOptions its_options)
    : OperatorCore(std::move(its_tables), its_optimizer, std::move(its_options)),
      device(std::move(its_device)),
      gpu_(gpu_for_kernels(device)),
      shape_(shape_of_tables(tables)),
      on_device_(gpu_, tables, optimizer.kind),
      last_turn_(gpu_.make_event({})),
      faults_(gpu_, queue_of(current_stream(device))),
      staging_(gpu_) {
  observers.device = device;
  last_turn_->record(queue_of(current_stream(device)));
}

GpuOperator::~GpuOperator() {
  if (gpus_stayed_with_parent()) return;
  try {
    finish_passes();
  } catch (const Error& error) {
    log(LogLevel::warning, std::string("a pass on a GPU failed, and nobody waited for it: ") + error.what());
  }
}

void GpuOperator::allocate(std::span<const Shard> places, std::span<const Table> wholes) {
  const Turn turn(*this);
  if (!places.empty()) storage.set_places(places, wholes);
  on_device_.allocate(turn.queue(), options.seed, places, wholes);
  turn.queue().finish();
}

void GpuOperator::borrow(std::span<const TableMemory> memory) {
  const std::scoped_lock lock(mutex_);
  on_device_.borrow(memory);
  is_lent_ = false;
}

GpuPass GpuOperator::begin_pass(GpuQueue& queue) const {
  if (is_lent_) on_device_.upload(queue, storage.views());
  is_lent_ = false;
  GpuPass pass{gpu_, queue, staging_, shape_};
  pass.tables.infos = table_infos_.set(staging_, queue, describe_tables(on_device_.views(), frozen));
  pass.tables.status = faults_.status();
  return pass;
}

// Allocating and freeing wait for the device, so lookups are kept for the next pass.
std::shared_ptr<GpuLookup> GpuOperator::free_lookup() const {
  const auto unused = std::ranges::find_if(lookups_, [](const auto& its) { return its.use_count() == 1; });
  std::shared_ptr<GpuLookup> lookup =
      unused != lookups_.end() ? *unused : lookups_.emplace_back(std::make_shared<GpuLookup>());
  lookup->device = device;
  lookup->number = ++passes_;
  lookup->epoch = faults_.epoch();
  return lookup;
}

void GpuOperator::look_up(const Batch& batch, std::optional<std::span<float>> output, Side side,
                          LookupState& lookup) const {
  lookup.on_device = nullptr;
  lookup.violations = 0;
  lay_out_batch(batch, output ? std::optional(output->size()) : std::nullopt, lookup);
  const std::span<float> result = output.value_or(std::span<float>());
  const Turn turn(*this);
  GpuQueue& queue = turn.queue();
  if (faults_.has_seen_fault()) raise_fault(queue);
  count_late_repairs();
  const GpuPass pass = begin_pass(queue);

  Batch there = batch;
  float* result_there = result.empty() ? nullptr : result.data();
  if (side == Side::host) {
    auto& [indices, offsets, weights, sums] = host_batch_;
    staging_.upload(queue, indices, bytes_of(batch.indices));
    staging_.upload(queue, offsets, bytes_of(batch.offsets));
    staging_.upload(queue, weights, std::as_bytes(batch.weights));
    there = {indices_at(indices.as(), batch.indices),
             indices_at(offsets.as(), batch.offsets),
             {weights.as<float>(), batch.weights.size()},
             batch.batch_sizes};
    if (!result.empty()) result_there = sums.reserve<float>(gpu_, result.size());
  } else {
    require_on_gpu(gpu_, bytes_of(batch.indices), "the indices");
    require_on_gpu(gpu_, bytes_of(batch.offsets), "the offsets");
    require_on_gpu(gpu_, std::as_bytes(batch.weights), "the weights");
    require_on_gpu(gpu_, std::as_bytes(result), "the output");
  }

  const std::shared_ptr<GpuLookup> its = free_lookup();
  its->is_from_host = side == Side::host;
  const gpu::ForwardJob job{
      .ranges = range_infos_.set(staging_, queue, describe_ranges(lookup.ranges)),
      .range_count = static_cast<gpu::U32>(lookup.ranges.size()),
      .batch_size = batch.batch_sizes.size() == 0 ? static_cast<gpu::U32>(lookup.ranges.front().end_bag) : 0,
      .pooling = static_cast<gpu::U32>(options.pooling),
      .repairs = options.bounds_check != BoundsCheck::error,
      .refuses_minus_one = refuses_minus_one};
  its->run(pass, there, result_there, job, observers.is_watched());
  faults_.send_report(queue);
  lookup.on_device = its;
  if (side == Side::device) return;

  copy_now(queue, result.data(), result_there, result.size_bytes());
  raise_fault(queue, &batch, lookup.ranges);
  // Without a bag no kernel reads the offset.
  if (job.repairs == 0 && batch.offsets[0] != 0) throw IndexError(describe_first_offset(batch.offsets[0]));
  lookup.violations = its->count_violations();
  faults_.pass_over_repairs(lookup.violations);
}

void GpuOperator::raise_fault(GpuQueue& queue, const Batch* own, std::span<const BagRange> ranges) const {
  const std::optional<gpu::Status> fault = faults_.take_fault(queue);
  if (!fault) return;
  step -= fault->skipped_updates;
  const bool is_own = own != nullptr && fault->pass == passes_;
  std::string message = is_own ? first_violation(*own, tables, ranges) : describe_fault(*fault, tables);
  if (!is_own) {
    const std::uint64_t later = passes_ - fault->pass;
    message += fmt::format(
        ". The GPU found this {}, and no row has changed since",
        later == 0 ? "in the last forward pass" : fmt::format("{} forward passes before the last", later));
  }
  if (fault->skipped_updates != 0) message += fmt::format("; updates skipped: {}", fault->skipped_updates);
  if (accumulator_.latest_pass() >= fault->pass) {
    accumulator_.clear();
    accumulated = 0;
    message += "; the accumulated gradients are discarded";
  }
  throw IndexError(message);
}

void GpuOperator::count_late_repairs() const {
  const std::int64_t repairs = faults_.take_repairs();
  if (repairs == 0) return;
  violations += repairs;
  if (is_first_warning()) {
    log(LogLevel::warning,
        fmt::format("ids outside their tables or malformed offsets on {}: {}. These and later cases are "
                    "repaired and counted",
                    to_string(device), repairs));
  }
}

void GpuOperator::finish_passes() const {
  const Turn turn(*this);
  raise_fault(turn.queue());
  count_late_repairs();
}

void GpuOperator::check_open(const LookupState& lookup, std::span<const float> gradient,
                             const WeightGradient& result) const {
  if (faults_.has_seen_fault()) finish_passes();
  const GpuLookup& its = gpu_part(lookup);
  if (its.number >= its.epoch->first_bad_pass)
    fail("this forward pass had bad input, or followed one that had; it allows no backward pass");
  if (its.is_from_host) return;
  require_on_gpu(gpu_, std::as_bytes(gradient), "like the output, its gradient");
  require_on_gpu(gpu_, std::as_bytes(result.values), "the weights' gradient");
}

std::size_t GpuOperator::weight_count(const LookupState& lookup) const {
  return gpu_part(lookup).has_weights ? gpu_part(lookup).ids : 0;
}

std::span<const float> GpuOperator::gradient_on_device(const GpuPass& pass, const GpuLookup& lookup,
                                                       std::span<const float> gradient) {
  if (lookup.is_from_host) {
    staging_.upload(pass.queue, gradient_, std::as_bytes(gradient));
    return {gradient_.as<float>(), gradient.size()};
  }
  // The update would change a view of the tables midway.
  if (std::ranges::none_of(on_device_.views(),
                           [&](const TableView& view) { return view.overlaps(gradient); }))
    return gradient;
  pass.queue.copy(gradient_.reserve<float>(gpu_, gradient.size()), gradient.data(), gradient.size_bytes());
  return {gradient_.as<float>(), gradient.size()};
}

gpu::Gradient GpuOperator::describe_gradient(std::span<const float> gradient,
                                             const Optimizer& settings) const {
  const auto is_whole_lanes = [](const Table& table) { return table.dim % gpu::kValuesPerLane == 0; };
  const gpu::Address values = gpu::address_of(gradient.data());
  return {values, settings.max_gradient > 0 ? settings.max_gradient : INFINITY,
          values % (gpu::kValuesPerLane * sizeof(float)) == 0 && std::ranges::all_of(tables, is_whole_lanes)};
}

// Finds the weights' gradient, if it is wanted, and returns the output's gradient on the device.
std::span<const float> GpuOperator::begin_backward(const GpuPass& pass, const LookupState& lookup,
                                                   std::span<const float> gradient,
                                                   const WeightGradient& result) {
  using gpu::address_of;
  const GpuLookup& its = gpu_part(lookup);
  const std::span<const float> there = gradient_on_device(pass, its, gradient);
  if (result.values.empty()) return there;
  float* values = its.is_from_host ? weight_gradient_.reserve<float>(gpu_, its.ids) : result.values.data();
  const std::vector<gpu::U32> wanted(result.features.begin(), result.features.end());
  launch(pass.queue, "find_weight_gradient", std::size_t{its.ids} << shape_.lane_bits,
         gpu::WeightGradientJob{.tables = pass.tables,
                                .gradient = describe_gradient(there, lookup.optimizer),
                                .keys = address_of(its.keys.as()),
                                .uses = address_of(its.uses.as()),
                                .origins = address_of(its.origins.as()),
                                .wanted = wanted_features_.set(staging_, pass.queue, wanted),
                                .result = address_of(values),
                                .ids = its.ids});
  if (its.is_from_host) copy_now(pass.queue, result.values.data(), values, result.values.size_bytes());
  return there;
}

void GpuOperator::run_update(const GpuPass& pass, const GpuUses& uses, std::span<const float> gradient,
                             const Optimizer& settings) {
  backward_.update(pass, uses,
                   {.gradient = describe_gradient(gradient, settings),
                    .rule = describe_rule(make_rule(settings, step, options.stochastic_rounding)),
                    .seed_bits = random_bits(options.seed),
                    .step = static_cast<gpu::U64>(step),
                    .counts_rows = always_counts_rows || observers.is_watched()});
}

void GpuOperator::update(LookupState& lookup, std::span<const float> gradient, const WeightGradient& result) {
  const Turn turn(*this);
  const GpuPass pass = begin_pass(turn.queue());
  run_update(pass, uses_of(gpu_part(lookup)), begin_backward(pass, lookup, gradient, result),
             lookup.optimizer);
}

void GpuOperator::find_weight_gradient(LookupState& lookup, std::span<const float> gradient,
                                       const WeightGradient& result) {
  if (result.values.empty()) return;
  const Turn turn(*this);
  begin_backward(begin_pass(turn.queue()), lookup, gradient, result);
}

void GpuOperator::accumulate(LookupState& lookup, std::span<const float> gradient,
                             const WeightGradient& result) {
  const Turn turn(*this);
  const GpuPass pass = begin_pass(turn.queue());
  accumulator_.add(pass, gpu_part(lookup), begin_backward(pass, lookup, gradient, result));
}

void GpuOperator::apply_accumulated(const Optimizer& settings) {
  const Turn turn(*this);
  run_update(begin_pass(turn.queue()), accumulator_.uses(), accumulator_.gradient(), settings);
  accumulator_.clear();
}

// An SGD step of size -1 adds the gradient, so the update's kernels serve here too.
void GpuOperator::add_dense_gradient(const LookupState& lookup, std::span<const float> gradient,
                                     std::span<const std::span<float>> sums) {
  std::vector<TableView> targets;
  for (std::size_t table = 0; table < sums.size(); ++table) {
    require_on_gpu(gpu_, std::as_bytes(sums[table]), "each table's gradient");
    targets.push_back({.weights = reinterpret_cast<std::byte*>(sums[table].data()),
                       .rows = static_cast<std::size_t>(tables[table].rows),
                       .dim = static_cast<std::size_t>(tables[table].dim)});
  }
  const Turn turn(*this);
  GpuPass pass = begin_pass(turn.queue());
  const std::span<const float> there = gradient_on_device(pass, gpu_part(lookup), gradient);
  pass.tables.infos = dense_targets_.set(staging_, pass.queue, describe_tables(targets, frozen));
  backward_.update(pass, uses_of(gpu_part(lookup)),
                   {.gradient = describe_gradient(there, {}),
                    .rule = {.kind = gpu::kSgd, .learning_rate = -1},
                    .counts_rows = observers.is_watched()});
}

std::vector<std::int64_t> GpuOperator::count_distinct_rows(const LookupState& lookup) {
  check_open(lookup, {}, {});
  const Turn turn(*this);
  backward_.count_rows(begin_pass(turn.queue()), gpu_part(lookup));
  raise_fault(turn.queue());
  return {distinct_rows().begin(), distinct_rows().end()};
}

void GpuOperator::write_sparse_gradient(const LookupState& lookup, std::span<const float> gradient,
                                        std::span<const std::span<std::int64_t>> rows,
                                        std::span<const std::span<float>> values) {
  if (!backward_.has_counted(gpu_part(lookup)))
    fail("count_distinct_rows of this lookup must come just before");
  if (rows.size() != tables.size() || values.size() != tables.size())
    fail("there are {} arrays of rows and {} of values for {} tables", rows.size(), values.size(),
         tables.size());
  std::vector<gpu::SparseTarget> targets;
  std::uint32_t runs = 0;
  for (std::size_t table = 0; table < tables.size(); ++table) {
    const std::int64_t count = distinct_rows()[table];
    if (std::ssize(rows[table]) != count || std::ssize(values[table]) != count * tables[table].dim)
      fail("the sparse gradient of {} has {} rows", table_label(tables, table), count);
    require_on_gpu(gpu_, std::as_bytes(rows[table]), "a sparse gradient's rows");
    require_on_gpu(gpu_, std::as_bytes(values[table]), "a sparse gradient's values");
    targets.push_back({gpu::address_of(rows[table].data()), gpu::address_of(values[table].data()), runs});
    runs += static_cast<std::uint32_t>(count);
  }
  const Turn turn(*this);
  const GpuPass pass = begin_pass(turn.queue());
  backward_.write_sums(pass, describe_gradient(gradient_on_device(pass, gpu_part(lookup), gradient), {}),
                       targets, runs);
}

void GpuOperator::copy_violations(const LookupState& lookup, std::span<std::int64_t> count) const {
  if (count.size() != 1) fail("the count is one number, not {}", count.size());
  require_on_gpu(gpu_, std::as_bytes(count), "the count");
  const Turn turn(*this);
  const void* source = gpu_part(lookup).violations();
  source != nullptr ? turn.queue().copy(count.data(), source, count.size_bytes())
                    : turn.queue().zero(count.data(), count.size_bytes());
}

void GpuOperator::with_tables(const std::function<void(GpuQueue&, std::span<const TableView>)>& work) const {
  const Turn turn(*this);
  raise_fault(turn.queue());
  begin_pass(turn.queue());
  work(turn.queue(), on_device_.views());
}

std::vector<HeldShard> GpuOperator::shards() {
  const Turn turn(*this);
  raise_fault(turn.queue());
  if (!has_host_copy_) {
    std::vector<Table> blank = tables;
    for (Table& table : blank) table.init_bound = 0;
    storage.allocate(blank, 0);
    has_host_copy_ = true;
  }
  if (!is_lent_) on_device_.download(turn.queue(), storage.views());
  is_lent_ = true;
  return storage.shards();
}

}  // namespace holdall::detail
