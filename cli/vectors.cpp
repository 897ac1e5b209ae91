#include <fmt/format.h>

#include <algorithm>

#include "cli/command.h"
#include "cli/output.h"
#include "holdall/base/log.h"
#include "holdall/base/text.h"
#include "holdall/io/quoting.h"
#include "holdall/model/model_loading.h"

namespace holdall::cli {
namespace {

// Prints `line(row)` for each row, some at a time.
template <class Line>
void print_rows(std::size_t rows, const Line& line) {
  std::string text;
  for (std::size_t row = 0; row < rows; ++row) {
    text += line(row);
    if (text.size() > 1 << 16) print(std::exchange(text, {}));
  }
  print(text);
}

void run_vectors(Invocation& invocation) {
  const Model model(detail::read_model(invocation.one("MODEL"), {}, detail::Weights::map));
  const TableVectors table = model.vectors(invocation.one("TABLE"));
  const std::size_t rows = table.ids.size();
  const auto vector_of = [&](std::size_t row) {
    return std::span(table.vectors).subspan(row * table.dim, table.dim);
  };
  const std::size_t labels = table.linear_weights.empty() ? 0 : model.schema().label_count();
  const auto weights_of = [&](std::size_t row) {
    return std::span(table.linear_weights).subspan(row * labels, labels);
  };
  if (invocation.has("--json")) {
    print("{\"ids\": [");
    print_rows(rows, [&](std::size_t row) {
      const std::optional<std::string>& id = table.ids[row];
      return (row == 0 ? "" : ", ") + (id ? detail::json_string(*id) : "null");
    });
    print("], \"vectors\": [");
    print_rows(rows, [&](std::size_t row) {
      return fmt::format("{}[{}]", row == 0 ? "" : ", ", fmt::join(vector_of(row), ", "));
    });
    print("], \"linear_weights\": [");
    print_rows(labels == 0 ? 0 : rows, [&](std::size_t row) {
      return fmt::format(fmt::runtime(labels == 1 ? "{}{}" : "{}[{}]"), row == 0 ? "" : ", ",
                         fmt::join(weights_of(row), ", "));
    });
    return print("]}\n");
  }
  if (const auto unknown = std::ranges::count_if(table.ids, std::logical_not()); unknown != 0)
    log(LogLevel::warning, fmt::format("{} row(s) are left out, as the text of their ids was never recorded",
                                       detail::format_count(unknown)));
  std::string header = "id";
  for (std::int64_t column = 0; column < table.dim; ++column) header += fmt::format(",v{}", column);
  for (std::size_t label = 0; label < labels; ++label)
    header +=
        ',' + csv_cell(labels == 1 ? "linear_weight" : "linear_weight." + model.schema().label_text(label));
  print(header + '\n');
  print_rows(rows, [&](std::size_t row) -> std::string {
    const std::optional<std::string>& id = table.ids[row];
    if (!id) return "";
    std::string line = csv_cell(*id);
    for (const float value : vector_of(row)) fmt::format_to(std::back_inserter(line), ",{}", value);
    for (const float value : weights_of(row)) fmt::format_to(std::back_inserter(line), ",{}", value);
    return line + '\n';
  });
}

}  // namespace

Command vectors_command() {
  return {"vectors",
          "Print a table's ids and vectors as CSV",
          "  holdall vectors run item_id > items.csv",
          {{"MODEL", Arity::required, "DIR", "A folder from `holdall train --out` or `holdall export`"},
           {"TABLE", Arity::required, "NAME", "A table, or a column that has one"}},
          {},
          run_vectors};
}

}  // namespace holdall::cli
