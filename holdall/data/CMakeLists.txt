holdall_library(data
  SOURCES inspect.cpp options.cpp schema.cpp synthetic.cpp synthetic_file.cpp synthetic_plays.cpp
          values/dates.cpp values/ids.cpp values/labels.cpp values/lists.cpp values/numbers.cpp
          values/sparse_cells.cpp values/style.cpp values/words.cpp
          source/column_block.cpp source/column_names.cpp source/inputs.cpp source/ranks.cpp
          source/row_collector.cpp source/source.cpp source/spill.cpp
          text/byte_stream.cpp text/cell_columns.cpp text/data_file.cpp text/decompression.cpp
          text/records.cpp text/sniff.cpp text/table_start.cpp text/text_blocks.cpp
          text/text_range.cpp text/text_source.cpp
          arrow/arrow_source.cpp arrow/arrow_values.cpp arrow/table_files.cpp
          reading/binding.cpp reading/byte_ranges.cpp reading/file_descriptions.cpp
          reading/input_share.cpp reading/reader.cpp reading/row_faults.cpp reading/stored_input.cpp
          reading/side_input.cpp reading/source_json.cpp reading/totals.cpp
          vocabulary/feature.cpp vocabulary/field_map.cpp vocabulary/id_file.cpp vocabulary/key_counter.cpp
          vocabulary/number_bins.cpp vocabulary/open_tables.cpp vocabulary/table_coding.cpp
          vocabulary/key_ranges.cpp vocabulary/vocabulary.cpp vocabulary/vocabulary_shard.cpp
          vocabulary/waiting_ids.cpp
          infer/column_survey.cpp infer/infer_schema.cpp infer/kinds.cpp infer/new_columns.cpp
          infer/normalisation.cpp infer/roles.cpp infer/sparse_columns.cpp infer/statistics.cpp
          infer/side_columns.cpp infer/tables.cpp infer/value_survey.cpp
          examples/batch_prefetcher.cpp examples/encoder.cpp examples/example_reader.cpp
          examples/example_store.cpp examples/feature_block.cpp examples/feature_reader.cpp
          examples/id_reader.cpp examples/layout.cpp examples/sparse_reader.cpp examples/unknown_values.cpp
          examples/feature_scan.cpp examples/side_file.cpp examples/unmatched_keys.cpp
          interactions/catalogue.cpp interactions/entity_features.cpp interactions/histories.cpp
          interactions/interaction_data.cpp interactions/interaction_log.cpp
          interactions/side_coverage.cpp
          training/fit_tables.cpp training/held_back.cpp training/holdout.cpp training/label_census.cpp
          training/leaks.cpp training/prepare.cpp training/twins.cpp training/training_rows.cpp training/value_scales.cpp
          training/prepare_interactions.cpp training/weights.cpp
  PUBLIC holdall::base holdall::config holdall::device holdall::distributed holdall::embedding
  PRIVATE $<BUILD_INTERFACE:holdall_boost> holdall::io holdall_xxhash holdall_zstd FastFloat::fast_float LibArchive::LibArchive
          nlohmann_json::nlohmann_json ZLIB::ZLIB)
