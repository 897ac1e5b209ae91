#include "holdall/data/options.h"

#include "holdall/config/fields.h"

namespace holdall {

void describe(config::Fields& fields, ReadOptions& options) {
  fields.add("format", options.format, "The files' format; detected if unset");
  fields.add("delimiter", options.delimiter, "What separates the cells, or \"tab\"; detected if empty");
  fields.add("header", options.header, "Whether the first line names the columns; detected if unset");
  fields.add("quotes", options.quotes, "Whether a cell that starts with \" is quoted");
  fields.add("backslashes", options.backslashes,
             "Whether \\\" is a quote within a quoted cell, as Spark writes it");
  fields.add("max_line_bytes", options.max_line_bytes, "Longer lines are refused")
      .at_least(1)
      .at_most(1 << 30);
  fields.add("max_columns", options.max_columns, "Files with more columns are refused")
      .at_least(1)
      .at_most(1 << 16);
  fields.add("encoding", options.encoding, "Such as windows-1251 or UTF-16; UTF-8 if empty");
  fields.add("skip_lines", options.skip_lines, "How many lines lie above the table; detected if unset")
      .at_least(0);
  fields.add("unnamed_column", options.unnamed_column,
             "Which column has no name, where the header is one short");
  fields.add("decimal", options.decimal, "The decimal mark; detected if unset");
  fields.add("date_order", options.date_order, "How to read 01/02/2024; detected if unset");
  fields.add("skip_bad_lines", options.skip_bad_lines,
             "Skip and count malformed lines; predict prints nan for them");
}

void describe(config::Fields& fields, DataOptions& options) {
  fields.add("label", options.label, "The column to predict, or a rule such as rating>=4; detected if empty");
  fields.add("more_labels", options.more_labels, "Further columns or rules that the same model predicts");
  fields.add("task", options.task,
             "If unset, a label with two values is classified, and others are regressed");
  fields.add("weight", options.weight, "The column with each row's weight in the loss and the metrics");
  fields.add("time", options.time,
             "The column by which the latest rows are held back, and a user's items are ordered");
  fields.add("group", options.group,
             "The column, such as the user, within whose values the AUC is also measured");
  fields.add("user", options.user, "The column of the users; with data.item it trains a recommender");
  fields.add("item", options.item, "The column of the items to recommend");
  fields.add("ignore", options.ignore, "Columns to leave out");
  fields.add("holdout", options.holdout, "The share held back when there are no validation files")
      .at_least(0)
      .below(1);
  fields.add("min_count", options.min_count, "Rarer values share a row with unseen ones").at_least(1);
  fields
      .add("max_vocabulary", options.max_vocabulary, "A table keeps at most this many values, the commonest")
      .at_least(1)
      .at_most(2e9);
  fields.add("eviction", options.eviction,
             "Which value leaves a full table for a new one; if unset, none that has a row ever does");
  fields.add("keep_ids", options.keep_ids, "Save the text of the ids with the model, for `holdall vectors`");
  fields.add("bins", options.bins, "The most bins that a column of numbers is cut into")
      .at_least(1)
      .at_most(65536);
  fields.add("counting_bytes", options.counting_bytes, "Memory for counting values; the rest goes to disk")
      .at_least(4096)
      .unsaved();
  fields
      .add("shuffle_rows", options.shuffle_rows,
           "How many rows are shuffled in memory at once; fewer if they have over 256 bytes each")
      .at_least(1);
  fields
      .add("memory_bytes", options.memory_bytes,
           "Memory for the training and validation rows; the rest goes to disk. If unset, a 16th of the "
           "machine's, at most 128 MiB, and none in a job of several ranks")
      .at_least(0)
      .unsaved();
  fields.add("temp_dir", options.temp_dir, "Where the other rows are kept; TMPDIR or /tmp if empty")
      .unsaved();
}

void describe(config::Fields& fields, ColumnOptions& options) {
  fields.add("name", options.name, "The column's name, or its number from 1");
  fields.add("kind", options.kind, "Inferred if unset");
  fields.add("width", options.width, "The width of its embedding; model.dim if unset")
      .at_least(1)
      .at_most(4096);
  fields.add("table", options.table, "Columns that name the same table share their values' rows");
}

}  // namespace holdall
