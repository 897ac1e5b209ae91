// A stats reporter of your own, beside a ready-made one.
#include <iostream>
#include <memory>
#include <vector>

#include "holdall/embedding/embedding_tables.h"
#include "holdall/monitoring/reporters.h"

class RowCounter : public holdall::StatsReporter {
 public:
  RowCounter() : StatsReporter(/*interval=*/1) {}

  std::int64_t rows = 0;

 private:
  void report(const holdall::StepStats& stats) override {
    for (const std::int64_t distinct : stats.distinct_rows) rows += distinct;
  }
};

int main() {
  holdall::EmbeddingTables tables({{.name = "items", .rows = 1000, .dim = 16}});
  const auto counter = std::make_shared<RowCounter>();
  tables.add_observer(counter);
  tables.add_observer(std::make_shared<holdall::LogReporter>(/*interval=*/5));

  const std::vector<std::int32_t> indices = {3, 7, 7};
  const std::vector<std::int32_t> offsets = {0, 2, 3};
  for (int step = 0; step < 10; ++step) tables.backward(tables.forward({indices, offsets}));

  std::cout << counter->rows << " rows were updated\n";
  return counter->rows == 20 ? 0 : 1;
}
